//! Finding a gateway, and calling its API.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use reqwest::StatusCode;
use reqwest::blocking::RequestBuilder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::screen::plain;
use crate::admin::api::{ErrorBody, TOKEN_VARIABLE};
use crate::policy::Origin;
use crate::state::{ADMIN_TOKEN, Folder, read_secret, secret_from_env};

const DEFAULT_URL: &str = "http://127.0.0.1:9901";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(20);
/// For calls that may go through the whole deferred queue.
const LONG_TIMEOUT: Duration = Duration::from_mins(30);

/// Which gateway a command is for.
#[derive(clap::Args)]
#[command(next_help_heading = "Which gateway")]
pub(super) struct GatewayArgs {
    /// Its admin URL. One on another machine also needs `CORELANE_ADMIN_TOKEN`
    #[arg(
        long,
        global = true,
        env = "CORELANE_ADMIN_URL",
        hide_env_values = true
    )]
    url: Option<String>,
    /// Its state folder, which tells its port and token
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A PEM file of the authorities to trust for https
    #[arg(long, global = true, env = "CORELANE_ADMIN_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
}

/// A gateway that runs on a state folder of this machine.
struct LocalGateway {
    folder: PathBuf,
    origin: Origin,
}

impl LocalGateway {
    fn on(folder: PathBuf) -> anyhow::Result<Self> {
        let url = Folder::running_at(&folder)
            .with_context(|| format!("cannot read the state folder {}", folder.display()))?
            .with_context(|| format!("no gateway is running on {}", folder.display()))?;
        let origin = url.parse().map_err(anyhow::Error::msg)?;
        Ok(Self { folder, origin })
    }

    fn is_at(&self, origin: &Origin) -> bool {
        let own = &self.origin;
        let alias = origin.host.to_string() == "localhost" && own.host.to_string() == "127.0.0.1";
        (own.tls, own.port) == (origin.tls, origin.port) && (alias || own.host == origin.host)
    }
}

impl GatewayArgs {
    pub(super) fn connect(&self) -> anyhow::Result<ApiClient> {
        let (origin, token) = self.find()?;
        // A proxy or a redirect would take the token somewhere else, as could `localhost` on IPv6.
        let mut builder = reqwest::blocking::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(TIMEOUT);
        if token.is_generated {
            builder = builder.resolve("localhost", ([127, 0, 0, 1], 0).into());
        }
        if let Some(path) = &self.ca {
            let config = trusting(path).with_context(|| format!("cannot use {}", path.display()));
            builder = builder.tls_backend_preconfigured(config?);
        } else if !origin.tls {
            builder = builder.tls_certs_only([]);
        }
        Ok(ApiClient {
            http: builder.build()?,
            url: origin.to_string(),
            token: token.text,
        })
    }

    /// The token in a state folder goes only to the gateway that holds that folder's lock.
    fn find(&self) -> anyhow::Result<(Origin, Token)> {
        let url = self
            .url
            .as_deref()
            .map(str::trim)
            .filter(|it| !it.is_empty());
        let url = url.map(str::parse::<Origin>).transpose();
        let url = url.map_err(|why| anyhow!("the admin URL: {why}"))?;
        let given = secret_from_env(TOKEN_VARIABLE)?.map(|text| Token {
            text,
            is_generated: false,
        });
        let (url, given) = match (url, given, &self.state_dir) {
            (Some(url), Some(token), None) => return Ok((url, token)),
            (url, given, _) => (url, given),
        };
        match (self.local(), url, given) {
            (Ok(local), Some(url), _) if !local.is_at(&url) => bail!(
                "the gateway on {} is at {}, not {url}; {}",
                local.folder.display(),
                local.origin,
                if self.state_dir.is_some() {
                    "give either --state-dir or the URL (--url, CORELANE_ADMIN_URL)"
                } else {
                    "for that one, set CORELANE_ADMIN_TOKEN or give its --state-dir"
                }
            ),
            (Ok(local), url, Some(token)) => Ok((url.unwrap_or(local.origin), token)),
            (Ok(local), url, None) => {
                let text = read_secret(&local.folder.join(ADMIN_TOKEN))?.with_context(|| {
                    format!("this gateway was started with {TOKEN_VARIABLE}; set it here too")
                })?;
                let is_generated = true;
                Ok((url.unwrap_or(local.origin), Token { text, is_generated }))
            }
            (Err(error), ..) if self.state_dir.is_some() => Err(error),
            (Err(_), _, Some(token)) => {
                Ok((DEFAULT_URL.parse().map_err(anyhow::Error::msg)?, token))
            }
            (Err(_), Some(url), None) => {
                bail!("set {TOKEN_VARIABLE} for {url}, or give that gateway's --state-dir")
            }
            (Err(error), None, None) => bail!(
                "{error:#}; give the gateway's --state-dir, or set CORELANE_ADMIN_URL and {TOKEN_VARIABLE}"
            ),
        }
    }

    fn local(&self) -> anyhow::Result<LocalGateway> {
        let inherited = || std::env::var_os("CORELANE__STATE_DIR").map(PathBuf::from);
        let folder = self.state_dir.clone().or_else(inherited);
        if let Some(folder) = folder {
            return LocalGateway::on(folder);
        }
        Folder::default_path()
            .and_then(LocalGateway::on)
            .or_else(|error| {
                let demo = LocalGateway::on(crate::demo::running().ok_or(error)?)?;
                eprintln!(
                    "note: the only gateway found on this machine is the demo, at {}",
                    demo.origin
                );
                Ok(demo)
            })
    }
}

fn trusting(ca: &Path) -> anyhow::Result<rustls::ClientConfig> {
    let authorities = crate::tls::Authorities::from_pem(&std::fs::read(ca)?)?;
    Ok(authorities.client_config()?.with_no_client_auth())
}

struct Token {
    text: String,
    /// Whether it came from a state folder.
    is_generated: bool,
}

/// One gateway's API.
pub(super) struct ApiClient {
    http: reqwest::blocking::Client,
    url: String,
    token: String,
}

/// No answer came.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unreachable(String);

impl ApiClient {
    pub(super) fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.call(self.http.get(self.api(path)).query(query))
    }

    pub(super) fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.call(self.http.post(self.api(path)).json(body))
    }

    pub(super) fn post_patiently<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.call(
            self.http
                .post(self.api(path))
                .json(body)
                .timeout(LONG_TIMEOUT),
        )
    }

    fn api(&self, path: &str) -> String {
        format!("{}/api/v1/{path}", self.url)
    }

    fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        let url = &self.url;
        let unreachable = |error: reqwest::Error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            Unreachable(format!("no answer from the gateway at {url}: {cause}"))
        };
        let response = request
            .bearer_auth(&self.token)
            .send()
            .map_err(unreachable)?;
        let (status, body) = (response.status(), response.bytes().map_err(unreachable)?);
        if status.is_success() {
            return serde_json::from_slice(&body).with_context(|| {
                format!("{url} is not the admin port of this version of corelane")
            });
        }
        match (status, serde_json::from_slice(&body)) {
            (StatusCode::UNAUTHORIZED, _) => {
                bail!(
                    "the gateway at {url} does not accept the token; set {TOKEN_VARIABLE} to its own"
                )
            }
            (_, Ok(ErrorBody { error })) => bail!(plain(error)),
            (_, Err(_)) => bail!("{url} answered {status}; is that a gateway's admin port?"),
        }
    }
}

/// Who is running the command, for the record.
pub(super) fn operator() -> Option<String> {
    let user = ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok());
    let parts: Vec<_> = user
        .into_iter()
        .chain(sysinfo::System::host_name().ok())
        .collect();
    Some(parts.join("@")).filter(|name| !name.is_empty())
}
