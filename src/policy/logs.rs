//! Optional logs of requests.

use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Size;
use super::units::scalar;

/// Optional logs of requests.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Logs {
    /// Where to write a line for each request: `stdout` or a file. Default: nowhere.
    pub access: Option<LogTarget>,
    /// Where to write a CSV row for each upstream call, for `replay` and `tune`. Default: nowhere.
    pub calls: Option<LogTarget>,
    /// The size at which a file is rotated. Default: 100MiB.
    pub max_size: Size,
    /// How many rotated files of each log are kept. Default: 4.
    pub keep: u8,
}

impl Default for Logs {
    fn default() -> Self {
        Self {
            access: None,
            calls: None,
            max_size: Size::mib(100),
            keep: 4,
        }
    }
}

/// Where a log goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogTarget {
    /// The standard output.
    Stdout,
    /// A file, which is rotated.
    File(PathBuf),
}
scalar!(LogTarget, "`stdout` or the path of a file");

impl FromStr for LogTarget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "stdout" | "/dev/stdout" | "-" => Ok(Self::Stdout),
            "" | "true" | "false" | "on" | "off" | "yes" | "no" | "none" | "stderr" => {
                Err(format!(
                    "`{text}` does not say where the log goes; write `stdout` or the path of a file, or leave the key out for no log"
                ))
            }
            _ => Ok(Self::File(text.into())),
        }
    }
}
