//! `corelane import`.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::Context;

use crate::offline::import::{Input, Options, import};

#[derive(clap::Args)]
pub(in crate::cli) struct Import {
    /// Spring YAML or .properties files, routes and Sentinel rules as JSON, and OpenAPI descriptions
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A route, operation or tag that must never be refused; repeat it for several
    #[arg(long, value_name = "NAME")]
    core: Vec<String>,
    /// The active Spring profiles [default: the files' spring.profiles.active]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    profile: Vec<String>,
    /// A value for ${NAME} in Spring files; the environment is never read
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// The cores of the machine that the rules were written for, which some of them depend on
    #[arg(long, value_name = "COUNT")]
    cores: Option<NonZeroU32>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl Import {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let read = |path: &PathBuf| {
            let name = path.display().to_string();
            let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
            Input::read(&name, file).context(name)
        };
        let inputs: Vec<_> = self.files.iter().map(read).collect::<Result<_, _>>()?;
        let options = Options {
            core: self.core,
            profiles: self.profile,
            variables: self.set.into_iter().collect(),
            cores: self.cores,
        };
        let imported = import(&inputs, &options)?;
        eprint!("{}", imported.report);
        Ok(io::stdout().write_all(imported.policy.as_bytes())?)
    }
}
