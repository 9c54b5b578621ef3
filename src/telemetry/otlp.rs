//! OTLP exporters from the standard variables, including those that the SDK itself ignores.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, bail};
use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig, Identity};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;

/// The environment. As the standard asks, an empty variable is an unset one.
pub(super) struct Env {
    variables: BTreeMap<String, String>,
    instance: String,
}

enum Transport {
    Grpc(Box<ClientTlsConfig>),
    Http(reqwest::blocking::Client),
}

/// The two exporters have the same builder methods, but no trait in common.
macro_rules! exporter {
    ($env:expr, $signal:literal, $exporter:ty) => {{
        let build = |transport| match transport {
            Transport::Grpc(tls) => <$exporter>::builder()
                .with_tonic()
                .with_tls_config(*tls)
                .build(),
            Transport::Http(client) => <$exporter>::builder()
                .with_http()
                .with_http_client(client)
                .build(),
        };
        let exporter = $env.transport($signal)?.map(build).transpose();
        exporter.context("the OTEL_EXPORTER_OTLP_* variables cannot be used")
    }};
}

impl Env {
    pub(super) fn of_process() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self::new(std::env::vars_os().filter_map(text))
    }

    pub(super) fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        Self {
            variables: variables.into_iter().collect(),
            instance: format!("{:032x}", fastrand::u128(..)),
        }
    }

    fn get(&self, name: &str) -> Option<&str> {
        let value = self.variables.get(name)?.trim();
        (!value.is_empty()).then_some(value)
    }

    /// A variable that holds words, in lower case.
    pub(super) fn words(&self, name: &str) -> Option<Vec<String>> {
        let words = self.get(name)?.split(',');
        Some(words.map(|word| word.trim().to_lowercase()).collect())
    }

    /// A variable that holds a number for which `fits` is true, as `expected` says in words.
    pub(super) fn number<T: FromStr>(
        &self,
        name: &str,
        expected: &str,
        fits: impl Fn(&T) -> bool,
    ) -> Result<Option<T>> {
        let parse = |text: &str| {
            let number = text.parse().ok().filter(&fits);
            number.ok_or_else(|| anyhow!("{name} is {text:?}, but must be {expected}"))
        };
        self.get(name).map(parse).transpose()
    }

    /// Who is reporting. Replicas differ in `service.instance.id`, so their series never mix.
    pub(super) fn resource(&self) -> Resource {
        let found = Resource::builder().build();
        let is_set = |key: &Key| {
            let value = found.get_ref(key);
            value.is_some_and(|value| !value.as_str().starts_with("unknown_service"))
        };
        let defaults = [
            KeyValue::new("service.name", "corelane"),
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            KeyValue::new("service.instance.id", self.instance.clone()),
        ];
        let missing = defaults.into_iter().filter(|pair| !is_set(&pair.key));
        Resource::builder().with_attributes(missing).build()
    }

    pub(super) fn span_exporter(&self) -> Result<Option<SpanExporter>> {
        exporter!(self, "TRACES", SpanExporter)
    }

    pub(super) fn metric_exporter(&self) -> Result<Option<MetricExporter>> {
        exporter!(self, "METRICS", MetricExporter)
    }

    /// The name of the signal's own variable if that is set, else of the general one.
    fn variable(&self, signal: &str, setting: &str) -> String {
        let own = format!("OTEL_EXPORTER_OTLP_{signal}_{setting}");
        match self.get(&own) {
            Some(_) => own,
            None => format!("OTEL_EXPORTER_OTLP_{setting}"),
        }
    }

    fn is_wanted(&self, signal: &str) -> bool {
        if self
            .words("OTEL_SDK_DISABLED")
            .is_some_and(|words| words == ["true"])
        {
            return false;
        }
        let name = format!("OTEL_{signal}_EXPORTER");
        let Some(exporters) = self.words(&name) else {
            return self.get(&self.variable(signal, "ENDPOINT")).is_some();
        };
        for exporter in &exporters {
            if !["otlp", "none", "prometheus"].contains(&exporter.as_str()) {
                tracing::warn!("{name} names {exporter:?}, but only `otlp` is supported");
            }
        }
        exporters.iter().any(|exporter| exporter == "otlp")
    }

    fn file(&self, signal: &str, setting: &str) -> Result<Option<Vec<u8>>> {
        let name = self.variable(signal, setting);
        let read = |path| fs::read(path).with_context(|| format!("cannot read {path:?} ({name})"));
        self.get(&name).map(read).transpose()
    }

    fn transport(&self, signal: &str) -> Result<Option<Transport>> {
        if !self.is_wanted(signal) {
            return Ok(None);
        }
        crate::tls::install_provider();
        let authority = self.file(signal, "CERTIFICATE")?;
        let identity = match (
            self.file(signal, "CLIENT_CERTIFICATE")?,
            self.file(signal, "CLIENT_KEY")?,
        ) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => bail!(
                "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY must be set together"
            ),
        };
        let endpoint = self.variable(signal, "ENDPOINT");
        let url = self.get(&endpoint).unwrap_or("http://").to_lowercase();
        let trust = Trust {
            // A machine with no roots installed can still reach a plain collector.
            system_roots: authority.is_none() && !url.starts_with("http://"),
            authority,
            identity,
        };
        let protocol = self.variable(signal, "PROTOCOL");
        match self.get(&protocol).map(str::to_lowercase).as_deref() {
            Some("grpc") => Ok(Some(Transport::Grpc(trust.grpc().into()))),
            Some("http/protobuf") | None => {
                if !url.starts_with("http://") && !url.starts_with("https://") {
                    bail!("{endpoint} must start with http:// or https://");
                }
                let name = self.variable(signal, "TIMEOUT");
                let millis = self.number(&name, "a number of milliseconds", |_| true)?;
                let timeout = Duration::from_millis(millis.unwrap_or(10_000));
                let client = trust.http(timeout).context("cannot set up TLS for OTLP")?;
                Ok(Some(Transport::Http(client)))
            }
            Some(other) => bail!("{protocol} is {other:?}, but must be `http/protobuf` or `grpc`"),
        }
    }
}

/// Whom the exporter trusts, and who it says it is, in PEM.
struct Trust {
    system_roots: bool,
    authority: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Trust {
    fn grpc(self) -> ClientTlsConfig {
        let mut tls =
            ClientTlsConfig::new().ca_certificates(self.authority.map(Certificate::from_pem));
        if self.system_roots {
            tls = tls.with_enabled_roots();
        }
        if let Some((certificate, key)) = self.identity {
            tls = tls.identity(Identity::from_pem(certificate, key));
        }
        tls
    }

    fn http(self, timeout: Duration) -> Result<reqwest::blocking::Client> {
        let mut client = reqwest::blocking::Client::builder().timeout(timeout);
        if !self.system_roots {
            let pem = self.authority.unwrap_or_default();
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?);
        }
        if let Some((certificate, key)) = self.identity {
            let pem = [certificate, key].join(&b'\n');
            client = client.identity(reqwest::Identity::from_pem(&pem)?);
        }
        // A blocking client cannot be built on a runtime's thread.
        let built = thread::Builder::new().spawn(move || client.build())?.join();
        Ok(built.map_err(|_| anyhow!("the HTTP client panicked"))??)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// An environment from `NAME=value` words.
    pub(in crate::telemetry) fn env(words: &str) -> Env {
        let pairs = words.split(' ').filter_map(|word| word.split_once('='));
        Env::new(pairs.map(|(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn a_signal_is_exported_only_when_asked_for() {
        let general = "OTEL_EXPORTER_OTLP_ENDPOINT=http://c";
        for (words, expected) in [
            ("", [false, false]),
            ("OTEL_EXPORTER_OTLP_ENDPOINT=", [false, false]),
            (general, [true, true]),
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://c", [true, false]),
            ("OTEL_METRICS_EXPORTER=prometheus,OTLP", [false, true]),
            (
                &format!("{general} OTEL_TRACES_EXPORTER=none"),
                [false, true],
            ),
            (&format!("{general} OTEL_SDK_DISABLED=True"), [false, false]),
        ] {
            let wanted = ["TRACES", "METRICS"].map(|signal| env(words).is_wanted(signal));
            assert_eq!(wanted, expected, "{words}");
        }
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (setting, value) in [
            ("PROTOCOL", "http/json"),
            ("TRACES_ENDPOINT", "collector:4318"),
            ("TIMEOUT", "10s"),
            ("CERTIFICATE", "/no/such/file"),
        ] {
            let name = format!("OTEL_EXPORTER_OTLP_{setting}");
            let env = env(&format!("OTEL_TRACES_EXPORTER=otlp {name}={value}"));
            let error = env.transport("TRACES").err().unwrap().to_string();
            assert!(error.contains(&name), "{error}");
        }
    }
}
