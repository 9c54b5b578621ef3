//! Where the user can join in.

use std::path::Path;

use console::style;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::admin::Admin;
use crate::demo::folder::is_found_unaided;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// `cargo run` starts this, and then there may be no `corelane` on the path.
const LONGEST_PROGRAM: usize = "target/release/corelane".len();

pub(in crate::demo) struct Links {
    pub(super) console: String,
    pub(super) page: String,
    pub(super) command: String,
}

impl Links {
    pub(in crate::demo) fn new(gateway: &str, admin: &Admin, folder: &Path) -> Self {
        let program = std::env::args_os().next().unwrap_or_default();
        let program = program.to_str().filter(|it| it.len() <= LONGEST_PROGRAM);
        let flag = if is_found_unaided(folder) {
            String::new()
        } else {
            format!(" --state-dir {}", folder.display())
        };
        let token = utf8_percent_encode(&admin.token, ESCAPED);
        Self {
            console: format!("{}/#token={token}", admin.url),
            page: format!("{gateway}/recommend/ana"),
            command: format!("{} status{flag}", program.unwrap_or("corelane")),
        }
    }

    pub(super) fn lines(&self) -> [String; 3] {
        let others = style("(events, level busy, switch reviews off)").dim();
        [
            ("Console", &self.console),
            ("Gateway", &self.page),
            ("Try", &format!("{} {others}", self.command)),
        ]
        .map(|(label, text)| format!("{:8} {text}", style(label).dim()))
    }
}
