//! From a file to a checked [`Policy`], or to errors that name the file, line and key.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use figment::error::{Actual, Kind};
use figment::providers::{Env, Format, Serialized};
use figment::value::{Dict, Value};
use figment::{Figment, Provider};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::locate::Outline;
use super::{Policy, Problem, Size, advice, shape, ties, unknown, validate};
use crate::text::printable;

/// Two underscores, since Kubernetes sets `CORELANE_PORT` beside a Service of that name.
pub const ENV_PREFIX: &str = "CORELANE__";
const MAX_SIZE: Size = Size::mib(16);
const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 2_000_000;
/// The most mistakes shown at once.
const MAX_SHOWN: usize = 20;
/// What text from a web page or an input method has for a space. To YAML they are letters.
pub const ODD_SPACES: [char; 4] = ['\u{a0}', '\u{2007}', '\u{202f}', '\u{3000}'];
const RETYPE: &str = "the line holds a no-break or full-width space; retype it with plain spaces";

/// Why a policy cannot be used: a line for each mistake.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

/// The text of a policy and where it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// The file. Relative paths in the policy start at its folder.
    pub path: PathBuf,
    /// Its contents.
    pub text: String,
}

impl Source {
    /// Reads a policy file.
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        let invalid = |why: String| Invalid(format!("{}: {why}", path.display()));
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_SIZE.0 + 1).read_to_end(&mut bytes))
            .map_err(|error| invalid(format!("cannot read the policy: {error}")))?;
        if bytes.len() > MAX_SIZE.bytes() {
            return Err(invalid(format!("a policy is at most {MAX_SIZE}")));
        }
        let text = String::from_utf8(bytes)
            .map_err(|error| invalid(format!("save the policy as UTF-8 ({error})")))?;
        Ok(Self::new(path, text))
    }

    /// A policy that is already in memory, under the name that errors will use.
    pub fn new(path: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            text: text.into(),
        }
    }

    /// Whether it came through a pipe, which has no folder and can be read only once.
    pub fn is_piped(&self) -> bool {
        self.path.metadata().is_ok_and(|file| !file.is_file())
    }

    /// The checked policy, with `CORELANE__*` variables laid over it.
    pub fn policy(&self) -> Result<Policy, Invalid> {
        self.policy_with(&Figment::from(Env::prefixed(ENV_PREFIX).split("__")))
    }

    /// The checked policy, with `overrides` in place of the environment.
    pub fn policy_with(&self, overrides: &Figment) -> Result<Policy, Invalid> {
        let text = self.text.trim_start_matches('\u{feff}');
        let mut file: Dict = Yaml::from_str(text).map_err(|error| self.bad_yaml(&error))?;
        Yaml::from_str::<Outline>(text)
            .unwrap_or_default()
            .respell(&mut file, text);
        let misshapen = shape::prepare(&mut file);
        let layers = Figment::from(Serialized::defaults(file)).merge(overrides);
        let problems = match extract(layers) {
            _ if !misshapen.is_empty() => misshapen,
            Ok(mut policy) => {
                let folder = self.path.parent().filter(|_| !self.is_piped());
                policy.folder = folder.map(Path::to_owned).unwrap_or_default();
                match validate::problems(&policy) {
                    problems if problems.is_empty() => return Ok(policy),
                    problems => problems,
                }
            }
            Err(error) => vec![error],
        };
        Err(self.listed(&problems, overrides))
    }

    /// Places mistakes that were found in a policy which was read well.
    pub fn reject(&self, problems: &[Problem]) -> Result<(), Invalid> {
        match problems {
            [] => Ok(()),
            _ => Err(self.listed(problems, &Figment::new())),
        }
    }

    fn listed(&self, problems: &[Problem], overrides: &Figment) -> Invalid {
        let mut lines = self.describe(&problems[..problems.len().min(MAX_SHOWN)], overrides);
        if problems.len() > MAX_SHOWN {
            lines.push(format!("and {} more", problems.len() - MAX_SHOWN));
        }
        Invalid(lines.join("\n"))
    }

    /// What is valid in the policy but likely to cause an outage, a line each.
    pub fn warnings(&self, policy: &Policy) -> Vec<String> {
        let mut warnings = advice::advice(policy);
        warnings.extend(ties::hidden_core_routes(policy));
        warnings.extend(ties::unmatchable_routes(policy));
        self.placed(&warnings)
    }

    /// Each problem with its file, line and key.
    pub fn placed(&self, problems: &[Problem]) -> Vec<String> {
        self.describe(problems, &Figment::new())
    }

    /// Places a problem that was found while the policy was being put to use.
    pub fn invalid(&self, problem: Problem) -> Invalid {
        Invalid(self.placed(&[problem]).concat())
    }

    fn describe(&self, problems: &[Problem], overrides: &Figment) -> Vec<String> {
        if problems.is_empty() {
            return Vec::new();
        }
        let outline: Outline = Yaml::from_str(&self.text).unwrap_or_default();
        let odd_lines: BTreeSet<_> = ((1..).zip(self.text.lines()))
            .filter_map(|(number, line)| has_odd_space_after_key(line).then_some(number))
            .collect();
        let describe = |Problem { path, message }: &Problem| {
            let (file, key) = (self.path.display(), dotted(path));
            if path.is_empty() {
                format!("{file}:1: {message}")
            } else if overrides.contains(&path.join(".")) {
                let variable = path.join("__").to_uppercase();
                format!("{ENV_PREFIX}{variable} in the environment: {key}: {message}")
            } else {
                let line = outline.line(path).unwrap_or(1);
                let hint = odd_lines.contains(&line).then(|| format!("; {RETYPE}"));
                format!(
                    "{file}:{line}: {key}: {message}{}",
                    hint.unwrap_or_default()
                )
            }
        };
        problems
            .iter()
            .map(|problem| printable(&describe(problem)))
            .collect()
    }

    fn bad_yaml(&self, error: &serde_saphyr::Error) -> Invalid {
        let reported = error.location().map_or(1, |at| at.line().max(1));
        let mut lines = (1..)
            .zip(self.text.lines())
            .skip_while(|(number, _)| *number < reported);
        let first = lines.next().unwrap_or((reported, ""));
        // A tab is reported on the line before it, as part of that line's value.
        let (number, line) = lines
            .next()
            .filter(|(_, line)| is_tab_indented(line) && !is_tab_indented(first.1))
            .unwrap_or(first);
        let cause = error
            .without_snippet()
            .render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let hint = syntax_hint(line)
            .map(|hint| format!("; {hint}"))
            .unwrap_or_default();
        Invalid(printable(&format!(
            "{}:{number}: {cause}{hint}",
            self.path.display()
        )))
    }
}

/// One of the file's routes, under the same keys as in the file, so that errors name them.
#[derive(Deserialize)]
struct OneRoute<T> {
    routes: BTreeMap<String, T>,
}

/// The policy in `layers`, with its two kinds of routes apart. figment copies whatever it reads, and
/// routes can be most of a process's memory, so it gets them one at a time.
fn extract(layers: Figment) -> Result<Policy, Problem> {
    let merged = layers.data().map_err(explain)?;
    drop(layers);
    let mut keys = merged.into_values().next().unwrap_or_default();
    let routes = match keys.get_mut("routes") {
        Some(Value::Dict(_, routes)) => std::mem::take(routes),
        _ => Dict::new(),
    };
    let mut policy: Policy = read(keys)?;
    for (name, route) in routes {
        let responds = (route.as_dict()).is_some_and(|keys| keys.contains_key("respond"));
        let keys = Dict::from([("routes".into(), Dict::from([(name, route)]).into())]);
        if responds {
            policy.responders.extend(read::<OneRoute<_>>(keys)?.routes);
        } else {
            policy.routes.extend(read::<OneRoute<_>>(keys)?.routes);
        }
    }
    Ok(policy)
}

fn read<T: DeserializeOwned>(keys: Dict) -> Result<T, Problem> {
    (Figment::from(Serialized::defaults(keys)).extract_lossy()).map_err(explain)
}

/// Such a line may well be YAML, but `key: value` is then one piece of text.
fn has_odd_space_after_key(line: &str) -> bool {
    let mut after_colons = line.split(':').skip(1);
    after_colons.any(|rest| rest.starts_with(ODD_SPACES))
}

fn is_tab_indented(line: &str) -> bool {
    line.trim_start_matches(' ').starts_with('\t')
}

/// The usual reasons why a line is not the YAML that its writer meant.
fn syntax_hint(line: &str) -> Option<String> {
    let mut words = line.split([' ', ',', '[', ']']);
    if is_tab_indented(line) {
        Some("indent with spaces, not tabs".into())
    } else if line.contains(ODD_SPACES) {
        Some(RETYPE.into())
    } else if line.starts_with("```") {
        Some("remove the Markdown fence".into())
    } else if let Some(path) = words
        .clone()
        .find(|word| word.starts_with('/') && word.contains('{'))
    {
        let surplus = path
            .matches('}')
            .count()
            .saturating_sub(path.matches('{').count());
        let path = path.strip_suffix(&"}".repeat(surplus)).unwrap_or(path);
        Some(format!(
            "inside YAML braces or brackets, quote the path: \"{path}\""
        ))
    } else if let Some(word) = words.find(|word| *word == "*" || word.starts_with("*.")) {
        Some(format!("quote the wildcard: \"{word}\""))
    } else if line.contains(['：', '，']) {
        Some("YAML needs the ASCII `:` and `,`, not the full-width ones".into())
    } else {
        None
    }
}

fn dotted(path: &[String]) -> String {
    let mut text = String::new();
    for key in path {
        let _ = match key.parse::<u8>() {
            Ok(index) => write!(text, "[{index}]"),
            Err(_) if text.is_empty() => write!(text, "{}", key.escape_debug()),
            Err(_) => write!(text, ".{}", key.escape_debug()),
        };
    }
    text
}

/// Puts figment's error in the operator's words.
fn explain(error: figment::Error) -> Problem {
    let mut path = error.path;
    let message = match error.kind {
        Kind::UnknownField(key, known) => {
            let message = if known.contains(&"respond") {
                let known = known.join(", ");
                format!(
                    "the gateway answers a route with `respond` itself, so its only keys are: {known}"
                )
            } else {
                let of_a_route = known.contains(&"class").then_some(&"respond");
                unknown("key", &key, known.iter().chain(of_a_route))
            };
            if path.last() != Some(&key) {
                path.push(key);
            }
            message
        }
        Kind::UnknownVariant(word, known) => unknown("choice", &word, known),
        Kind::MissingField(key) if key == "class" => {
            "add `class: core` (always forwarded) or `class: auxiliary` (may be shed)".into()
        }
        Kind::MissingField(key) => format!("the key `{key}` is missing"),
        Kind::InvalidType(found, expected) | Kind::InvalidValue(found, expected) => {
            let found = match found {
                Actual::Map => "nothing, or keys".into(),
                Actual::Seq => "a list".into(),
                Actual::Str(_) | Actual::Unit | Actual::UnitVariant => "plain text".into(),
                found => found.to_string(),
            };
            format!("expected {}, but found {found}", plain(&expected))
        }
        other => other.to_string(),
    };
    Problem { path, message }
}

/// serde describes what it expected in Rust's terms.
fn plain(expected: &str) -> &str {
    match expected {
        "a nonzero u16" | "a nonzero u32" | "a nonzero u64" => "a whole number above 0",
        "u16" | "u32" | "u64" => "a whole number",
        "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        _ if expected.starts_with("enum") => "one of this key's choices",
        _ if expected.contains("struct") || expected.contains("variant") || expected == "a map" => {
            "keys with values, as in `{ key: value }`"
        }
        _ => expected,
    }
}

/// figment's own YAML overwrites duplicate keys, and reads `off` and `no` as booleans.
struct Yaml;

impl Format for Yaml {
    type Error = serde_saphyr::Error;
    const NAME: &'static str = "YAML";

    fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, Self::Error> {
        let options = serde_saphyr::options! {
            strict_booleans: true,
            budget: serde_saphyr::budget! {
                max_depth: MAX_DEPTH,
                max_nodes: MAX_NODES,
                max_events: 2 * MAX_NODES,
                max_aliases: MAX_NODES,
                max_merge_keys: MAX_NODES,
                // One anchor may well serve thousands of routes.
                enforce_alias_anchor_ratio: false,
            },
        };
        serde_saphyr::from_str_with_options(text, options)
    }
}
