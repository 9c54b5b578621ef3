//! Turns filters that change the path into `strip_prefix` or `rewrite`.
//!
//! The filters are run on the text of each path pattern, in which `{id}` and `**` stand in for
//! what a request has there. What comes out is the template for that pattern.

use super::draft::{DraftRoute, Forwarding};
use super::path_filter::{PathStep, Replace, Rest};
use crate::policy::{PathPattern, Rewrite};

/// The most patterns that one route's filters may split it into.
const MAX_MAPPINGS: usize = 256;
/// No template is longer, however often a filter repeats what it captured.
const MAX_LENGTH: usize = 4096;

/// Requests that match one pattern, and the path that they have so far.
struct Mapping {
    matched: String,
    sent: String,
    /// The path so far of the request that has nothing in the place of `**`.
    bare: String,
    /// Whether the expression that made it `/spec/**` also matches `/spec.json`.
    matches_longer_names: bool,
}

impl Replace {
    /// The path after the replacement, if the expression matches it.
    fn apply(&self, path: &str) -> Option<String> {
        let (before, rest) = path.split_once(&self.text)?;
        if self.anchored && !before.is_empty() {
            return None;
        }
        let (group, kept) = match self.rest {
            Rest::Untouched if !self.anchored => {
                return Some(path.replace(&self.text, &self.with.concat()));
            }
            Rest::Untouched => ("", rest),
            Rest::Forbidden => rest.is_empty().then_some(("", ""))?,
            Rest::Captured => (rest, ""),
            Rest::CapturedAfterSlash => (rest.strip_prefix('/').unwrap_or(rest), ""),
        };
        Some(format!("{before}{}{kept}", self.with.join(group)))
    }

    /// The part of `mapping` whose `**` starts with what the expression needs.
    fn narrowed(&self, mapping: &Mapping) -> Option<Mapping> {
        let (matched, sent) = (
            mapping.matched.strip_suffix("**")?,
            mapping.sent.strip_suffix("**")?,
        );
        let more = self.text.strip_prefix(sent)?.trim_end_matches('/');
        let end = if self.rest == Rest::Forbidden {
            ""
        } else {
            "/**"
        };
        (!more.is_empty()).then(|| Mapping {
            matched: format!("{matched}{more}{end}"),
            sent: format!("{sent}{more}{end}"),
            bare: format!("{sent}{more}"),
            matches_longer_names: !end.is_empty() && !self.text.ends_with('/'),
        })
    }

    /// Whether it matches only for some values of a `{name}`.
    fn depends_on_a_wildcard(&self, path: &str) -> bool {
        let mut pairs = path
            .split('/')
            .zip(self.text.trim_end_matches('/').split('/'));
        (pairs.find(|(own, wanted)| own != wanted)).is_some_and(|(own, _)| own.contains('{'))
    }
}

impl PathStep {
    /// None if the result depends on more than the pattern says.
    fn apply(&self, path: &str) -> Option<String> {
        let path = match self {
            Self::Strip(count) => {
                let mut segments = path.split('/').skip(1);
                let mut stripped = segments.by_ref().take((*count).into());
                (!stripped.any(|segment| segment == "**")).then_some(())?;
                segments.collect::<Vec<_>>().join("/")
            }
            Self::Prefix(prefix) => format!("{prefix}{path}"),
            Self::Set(template) => template.clone(),
            Self::Replace(replace) if replace.depends_on_a_wildcard(path) => return None,
            Self::Replace(replace) => replace.apply(path).unwrap_or_else(|| path.to_owned()),
        };
        (path.len() <= MAX_LENGTH).then(|| tidy(&path))
    }
}

/// With one slash at the start, and none doubled.
fn tidy(path: &str) -> String {
    let segments: Vec<_> = path.split('/').filter(|it| !it.is_empty()).collect();
    let end = if path.ends_with('/') && !segments.is_empty() {
        "/"
    } else {
        ""
    };
    format!("/{}{end}", segments.join("/"))
}

fn without_rest(path: &str) -> String {
    tidy(&path.replace("/**", ""))
}

/// A template can only use a wildcard that has a name.
fn with_names(path: &PathPattern) -> String {
    let segments = path
        .as_str()
        .split('/')
        .enumerate()
        .map(|(at, segment)| match segment {
            "*" => format!("{{segment{at}}}"),
            _ => segment.to_owned(),
        });
    tidy(&segments.collect::<Vec<_>>().join("/"))
}

/// Each pattern that needs its own treatment, with that treatment and how the original's differs.
fn follow(
    paths: &[PathPattern],
    steps: &[PathStep],
) -> Option<Vec<(PathPattern, Forwarding, String)>> {
    let start = |matched: String| Mapping {
        sent: matched.clone(),
        bare: without_rest(&matched),
        matches_longer_names: false,
        matched,
    };
    let mut mappings: Vec<_> = paths.iter().map(with_names).map(start).collect();
    for step in steps {
        if let PathStep::Replace(replace) = step {
            let is_new = |new: &Mapping| mappings.iter().all(|old| old.matched != new.matched);
            let narrowed = mappings.iter().filter_map(|it| replace.narrowed(it));
            mappings.extend(narrowed.filter(is_new).collect::<Vec<_>>());
        }
        (mappings.len() <= MAX_MAPPINGS).then_some(())?;
        for mapping in &mut mappings {
            mapping.sent = step.apply(&mapping.sent)?;
            mapping.bare = without_rest(&step.apply(&mapping.bare)?);
        }
    }
    mappings.iter().map(Mapping::in_policy).collect()
}

impl Mapping {
    fn in_policy(&self) -> Option<(PathPattern, Forwarding, String)> {
        let matched: PathPattern = self.matched.parse().ok()?;
        let forwarding = match self.matched.strip_suffix(&self.sent) {
            Some("") => Forwarding::Unchanged,
            Some(prefix) => Forwarding::Strip(prefix.matches('/').count()),
            None => {
                let rewrite: Rewrite = self.sent.parse().ok()?;
                rewrite
                    .parts()
                    .all(|part| part.lacks(&matched).is_none())
                    .then_some(())?;
                Forwarding::Rewrite(self.sent.clone())
            }
        };
        Some((matched, forwarding, self.differences()))
    }

    /// Each as a clause to add to a line of the report.
    fn differences(&self) -> String {
        let (start, mut clauses) = (without_rest(&self.matched), Vec::new());
        if self.bare != without_rest(&self.sent) {
            clauses.push(format!(
                "; the original sends a bare {start} as {}",
                self.bare
            ));
        }
        if self.matches_longer_names {
            clauses.push(format!(
                "; the original also rewrites longer names, such as {start}.json"
            ));
        }
        clauses.concat()
    }
}

/// The route with its steps worked out: several routes, if its paths are not all treated alike.
pub(super) fn resolve(mut route: DraftRoute) -> Vec<DraftRoute> {
    let steps = std::mem::take(&mut route.steps);
    let counts = steps.iter().map(|step| match step {
        PathStep::Strip(count) => Some(usize::from(*count)),
        _ => None,
    });
    if let Some(count) = counts.sum::<Option<usize>>() {
        if count > 0 {
            route.forwarding = Forwarding::Strip(count);
            route
                .notes
                .exact(format!("StripPrefix -> {}", route.forwarding));
        }
        return vec![route];
    }
    let Some(mappings) = follow(&route.paths, &steps).filter(|all| !all.is_empty()) else {
        route.notes.dropped("the filters that change the path: a `rewrite` cannot do the same to this route's paths");
        route
            .notes
            .todo("filters changed the path that the upstream gets; write that as `rewrite`");
        return vec![route];
    };
    let mut parts: Vec<DraftRoute> = Vec::new();
    route.paths.clear();
    for (path, forwarding, differences) in mappings {
        let known = parts.iter().position(|part| part.forwarding == forwarding);
        let at = known.unwrap_or_else(|| {
            parts.push(DraftRoute {
                forwarding,
                ..route.clone()
            });
            parts.len() - 1
        });
        let part = &mut parts[at];
        let note = format!("the path filters, on {path} -> {}", part.forwarding);
        if differences.is_empty() {
            part.notes.exact(note);
        } else {
            part.notes.approximated(note + &differences);
        }
        part.paths.push(path);
    }
    if let count @ 2.. = parts.len() {
        for part in &mut parts {
            part.notes.approximated(format!(
                "a route has one rewrite, so `{}` became {count} routes, each with its own breakers and limits",
                route.name
            ));
        }
    }
    parts
}
