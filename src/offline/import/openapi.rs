//! OpenAPI 3 and Swagger 2: a route for each operation.

use anyhow::ensure;

use super::draft::{Draft, DraftRoute, DraftUpstream, split_url};
use super::tree::Raw;
use super::{Format, Input, spring};
use crate::offline::excerpt;
use crate::policy::{Origin, PathPattern};

const METHODS: [&str; 9] = [
    "get", "put", "post", "delete", "options", "head", "patch", "trace", "query",
];

/// One description of an API.
pub(super) struct Api<'a> {
    file: &'a str,
    root: Raw,
}

/// Where operations are served.
struct ApiServer {
    origin: Option<Origin>,
    /// Without a slash at its end.
    base: String,
}

impl<'a> Api<'a> {
    /// The API that a file describes, if it is such a file. Spring's own `swagger` and `openapi`
    /// keys hold settings, not a version.
    pub(super) fn read(input: &'a Input) -> Option<Self> {
        const MARKS: [&str; 2] = ["openapi", "swagger"];
        MARKS.iter().find(|mark| input.text.contains(*mark))?;
        let root = match input.format() {
            Format::Json => json5::from_str(&input.text).ok()?,
            Format::Yaml => spring::yaml(&input.text).ok()?.into_iter().next()?,
            Format::Properties => return None,
        };
        let version = MARKS.iter().find_map(|mark| root.text(mark))?;
        let file = &input.name;
        (version.starts_with(|c: char| c.is_ascii_digit())).then_some(Self { file, root })
    }

    pub(super) fn import(&self, draft: &mut Draft) -> anyhow::Result<()> {
        let (file, root) = (self.file, &self.root);
        let version = root
            .text("openapi")
            .or(root.text("swagger"))
            .unwrap_or_default();
        ensure!(
            version.starts_with(['2', '3']),
            "{file}: version {} is neither OpenAPI 3 nor Swagger 2",
            excerpt(version)
        );
        let before = draft.routes.len();
        for (path, item) in root
            .entries("paths")
            .iter()
            .filter(|(key, _)| !key.starts_with("x-"))
        {
            let referred = item.text("$ref").map(|reference| self.follow(reference));
            if let Some(None) = referred {
                draft.notes.todo(format!(
                    "{file}: the path {} is a $ref that leads outside this file, so it has no routes; bundle the description into one file",
                    excerpt(path)
                ));
            }
            let items: Vec<_> = [item].into_iter().chain(referred.flatten()).collect();
            for method in METHODS {
                if let Some(operation) = items.iter().find_map(|item| item.get(method)) {
                    let server = self.server(&[&[operation], &items[..]].concat());
                    self.add(&method.to_uppercase(), path, operation, server, draft);
                }
            }
        }
        if draft.routes.len() == before {
            draft
                .notes
                .note(format!("{file}: it describes no operations"));
            return Ok(());
        }
        draft.notes.note(format!(
            "{file}: a request that it does not describe gets 404, HEAD and OPTIONS included; a route for `/**` would take those"
        ));
        if root.entries("servers").len() > 1 {
            draft
                .notes
                .note(format!("{file}: the first of its servers is used"));
        }
        if let Some(origin) = self.server(&[]).origin {
            draft.notes.todo(format!(
                "{file}: {origin} is where clients find this API; if that is to be the gateway, give the upstream the service's own address"
            ));
        }
        Ok(())
    }

    /// What a `$ref` such as `#/components/pathItems/order` points to.
    fn follow(&self, reference: &str) -> Option<&Raw> {
        let pointer = percent_encoding::percent_decode_str(reference.strip_prefix("#/")?);
        (pointer.decode_utf8().ok()?.split('/')).try_fold(&self.root, |node, key| {
            node.get(&key.replace("~1", "/").replace("~0", "~"))
        })
    }

    /// The first server of the innermost of `scopes` that names any, or else the document's.
    fn server(&self, scopes: &[&Raw]) -> ApiServer {
        let root = &self.root;
        let mut scopes = scopes.iter().copied().chain([root]);
        let url = if let Some((_, server)) = scopes.find_map(|it| it.entries("servers").first()) {
            let url = server.text("url").unwrap_or_default().to_owned();
            server
                .entries("variables")
                .iter()
                .fold(url, |url, (name, variable)| {
                    let default = variable.text("default").filter(|it| !it.contains('{'));
                    default.map_or(url.clone(), |it| url.replace(&format!("{{{name}}}"), it))
                })
        } else {
            let base = root
                .text("basePath")
                .unwrap_or_default()
                .trim_start_matches('/');
            let schemes = root.entries("schemes").iter();
            let scheme = schemes
                .filter_map(|(_, it)| it.scalar())
                .filter(|it| it.starts_with("http"));
            match (root.text("host"), scheme.max()) {
                (Some(host), scheme) => format!("{}://{host}/{base}", scheme.unwrap_or("http")),
                (None, _) => format!("/{base}"),
            }
        };
        let path = match url.split_once("//") {
            Some((_, rest)) => rest
                .rsplit('@')
                .next()
                .and_then(|it| it.split_once('/'))
                .map_or("", |it| it.1),
            None => url.trim_start_matches('.'),
        };
        let path = path
            .split(['?', '#'])
            .next()
            .unwrap_or_default()
            .trim_matches('/');
        ApiServer {
            origin: split_url(&url).map(|(origin, _)| origin),
            base: if path.is_empty() {
                String::new()
            } else {
                format!("/{path}")
            },
        }
    }

    fn add(&self, method: &str, path: &str, operation: &Raw, server: ApiServer, draft: &mut Draft) {
        let upstream = DraftUpstream {
            own_host: true,
            ..DraftUpstream::default()
        };
        let title = self.root.get("info").and_then(|info| info.text("title"));
        let upstream = if let Some(origin) = server.origin {
            draft.server(origin, upstream)
        } else {
            let source = Some(self.file.to_owned());
            draft.upstream(title.unwrap_or("api"), DraftUpstream { source, ..upstream })
        };
        let (request, whole) = (format!("{method} {path}"), format!("{}{path}", server.base));
        let name = operation.text("operationId").unwrap_or(&request);
        let route: &mut DraftRoute = draft.add_route(name, name);
        route.comes_from(&format!("the operation {request} in {}", self.file));
        let tags = operation
            .entries("tags")
            .iter()
            .filter_map(|(_, tag)| tag.scalar());
        route.aliases = tags.chain([name, &request]).map(str::to_owned).collect();
        route.aliases.push(format!("{method} {whole}"));
        (route.upstream, route.keeps_defaults) = (Some(upstream), true);
        route.methods.push(method.to_owned());
        match pattern(&whole) {
            Ok(path) => {
                route.notes.exact(format!("{request} -> path: {path}"));
                route.paths.push(path);
            }
            Err(why) => route
                .notes
                .todo(format!("the path is a placeholder: {why}")),
        }
    }
}

/// A parameter's name may hold anything, and `{proxy+}` at the end is Amazon's for all the rest.
fn pattern(path: &str) -> Result<PathPattern, String> {
    let path = match path.rsplit_once("/{") {
        Some((before, name)) if name.ends_with("+}") && !name.contains('/') => {
            format!("{before}/**")
        }
        _ => path.to_owned(),
    };
    let mut in_name = false;
    let plain = path.chars().map(|c| {
        let odd = in_name && !c.is_alphanumeric() && !"-}/".contains(c);
        in_name = c == '{' || (in_name && c != '}');
        if odd { '_' } else { c }
    });
    let plain: String = plain.collect();
    if crate::offline::printable(&plain) != plain {
        return Err("it holds control characters".into());
    }
    plain.parse()
}
