//! Turns Resilience4j, Spring Cloud Gateway and Sentinel rules, and OpenAPI descriptions, into a policy.
//!
//! Three rules hold throughout. Every setting is accounted for in the report. A rule that a policy
//! can only express more broadly is dropped, not widened. Nothing is fetched, the environment is
//! not read, and only values that are known to be harmless are printed.

mod draft;
mod finish;
mod gateway;
mod nesting;
mod openapi;
mod path_filter;
mod report;
mod resilience4j;
mod rewriting;
mod sentinel;
mod spring;
mod tree;
mod write;

use std::collections::BTreeMap;
use std::io::Read;
use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use figment::Figment;

use self::draft::Draft;
use self::openapi::Api;
use self::resilience4j::Library;
use self::tree::{ConfigNode, Raw};
use super::decoded;
use crate::policy::{Percent, Size, Source};

const MAX_SIZE: Size = Size::mib(4);
const EMPTY_FILE: &str = "nothing to import in this file";

/// A source file.
pub struct Input {
    /// Its name, whose extension tells the format.
    pub name: String,
    /// Its contents.
    pub text: String,
}

/// What the command line adds.
#[derive(Default)]
pub struct Options {
    /// The routes that are core.
    pub core: Vec<String>,
    /// The active Spring profiles, if not those that the files name.
    pub profiles: Vec<String>,
    /// Values for Spring's `${NAME}`.
    pub variables: BTreeMap<String, String>,
    /// The cores of the machine that the rules were written for.
    pub cores: Option<NonZeroU32>,
}

/// The result of an import.
pub struct Imported {
    /// A commented policy that passes `check` once its placeholders are filled in.
    pub policy: String,
    /// What became of each setting.
    pub report: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Format {
    Yaml,
    Properties,
    Json,
}

impl Input {
    /// Reads a file. Bytes that are not UTF-8 mostly stand in comments, so they are replaced.
    pub fn read(name: &str, file: impl Read) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        decoded(file).take(MAX_SIZE.0 + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() <= MAX_SIZE.bytes(),
            "a source is at most {MAX_SIZE}"
        );
        Ok(Self {
            name: name.to_owned(),
            text: String::from_utf8_lossy(&bytes).into_owned(),
        })
    }

    fn json(&self) -> anyhow::Result<ConfigNode> {
        let mut root = ConfigNode::root(&self.name);
        if !self.text.trim().is_empty() {
            let raw: Raw =
                json5::from_str(&self.text).map_err(|error| anyhow!("not valid JSON: {error}"))?;
            raw.fill(&mut root, 0)?;
        }
        Ok(root)
    }

    /// By the extension. Rules saved from a configuration server often have none, and are JSON.
    fn format(&self) -> Format {
        let extension = Path::new(&self.name).extension().unwrap_or_default();
        match extension.to_ascii_lowercase().to_str() {
            Some("yml" | "yaml") => Format::Yaml,
            Some("properties") => Format::Properties,
            Some("json") => Format::Json,
            _ if self.text.trim_start().starts_with(['[', '{', '/']) => Format::Json,
            _ => Format::Yaml,
        }
    }
}

/// Imports the files together: Spring files as one application, and Sentinel rules on top.
pub fn import(inputs: &[Input], options: &Options) -> anyhow::Result<Imported> {
    let mut draft = Draft::default();
    let (mut apis, mut json, mut spring) = (Vec::new(), Vec::new(), Vec::new());
    for input in inputs {
        match (Api::read(input), input.format()) {
            (Some(api), _) => apis.push(api),
            (None, Format::Json) => json.push(input.json().with_context(|| input.name.clone())?),
            (None, _) => spring.push(input),
        }
    }
    let (stored, rules): (Vec<_>, Vec<_>) =
        (json.iter()).partition(|file| !gateway::stored_routes(file).is_empty());
    let root = spring::load(&spring, options, &mut draft.notes)?;
    let library = Library::new(&root, options.cores);
    gateway::import(&root, &stored, &library, &mut draft)?;
    let gateways = draft.routes.len();
    for api in apis {
        api.import(&mut draft)?;
    }
    library.import_rest(&mut draft)?;
    sentinel::import(&rules, options.cores, &mut draft);
    if draft.routes.is_empty() && !draft.system.is_empty() {
        let route = draft.route("default");
        route.comes_from("no source: ceilings need a route to apply to");
    }
    if draft.routes.is_empty() {
        draft
            .notes
            .0
            .retain(|(_, text)| !text.ends_with(EMPTY_FILE));
        let names: Vec<_> = inputs.iter().map(|input| input.name.as_str()).collect();
        bail!(
            "nothing to import: no OpenAPI operations, and no usable Resilience4j, Spring Cloud Gateway or Sentinel rules, in {}\n{}",
            names.join(", "),
            draft.notes
        );
    }
    finish::finish(&mut draft, gateways, &options.core)?;
    let (policy, placeholders) = write::policy(&draft)?;
    (Source::new("imported policy", policy.as_str()).policy_with(&Figment::new()))
        .context("these rules do not fit in a policy")?;
    let report = write::report(&draft, &placeholders)?;
    Ok(Imported { policy, report })
}

/// A ratio as the percentage that it was written as: 0.3 is 30%, not 30.000000000000004%.
fn percent(ratio: f64) -> Percent {
    Percent(format!("{ratio}e2").parse().unwrap_or(ratio * 100.0))
}
