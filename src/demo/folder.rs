//! The demo's temporary state folder, and how commands find it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::TempDir;

use crate::admin::api::TOKEN_VARIABLE;
use crate::state::Folder;

const PREFIX: &str = "corelane-demo-";

pub(super) fn create() -> anyhow::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    let builder = builder
        .prefix(PREFIX)
        .permissions(Permissions::from_mode(0o700));
    builder
        .tempdir()
        .context("cannot make a temporary state folder (set TMPDIR to a writable one)")
}

/// The state folder of this user's running demo, if there is exactly one.
pub fn running() -> Option<PathBuf> {
    // Anyone can make a folder of such a name, so its owner must be whoever owns our new files.
    let user = tempfile::tempfile().ok()?.metadata().ok()?.uid();
    let entries = fs::read_dir(std::env::temp_dir()).ok()?.flatten();
    let mut live = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
        .filter(|entry| (entry.metadata()).is_ok_and(|it| it.is_dir() && it.uid() == user))
        .map(|entry| entry.path())
        .filter(|path| is_held(path));
    live.next().filter(|_| live.next().is_none())
}

/// Whether a command that names no gateway comes to this folder. If it might not, the commands
/// that the demo suggests must name the folder, or they could turn off a real gateway's routes.
pub(super) fn is_found_unaided(folder: &Path) -> bool {
    let pointers = ["CORELANE_ADMIN_URL", TOKEN_VARIABLE, "CORELANE__STATE_DIR"];
    pointers.iter().all(|name| std::env::var_os(name).is_none())
        && !Folder::default_path().is_ok_and(|path| is_held(&path))
        && running().is_some_and(|found| found == folder)
}

fn is_held(folder: &Path) -> bool {
    matches!(Folder::running_at(folder), Ok(Some(_)))
}
