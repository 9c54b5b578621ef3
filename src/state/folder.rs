//! The state folder: locked by one gateway, and readable by its owner only.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use ring::rand::{self, SystemRandom};

const LOCK: &str = "lock";
/// The file that tells commands where the admin port is.
pub const ADMIN_URL: &str = "admin-url";
/// The file with the generated token.
pub const ADMIN_TOKEN: &str = "admin-token";

/// A state folder that this process holds.
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Where state is kept when the policy does not say.
    pub fn default_path() -> anyhow::Result<PathBuf> {
        let base = dirs::state_dir().or_else(dirs::data_local_dir);
        let base = base.context("this user has no home folder; set `state_dir`")?;
        Ok(base.join("corelane"))
    }

    /// Creates the folder if need be, and locks it. It blocks.
    pub(super) fn lock(path: PathBuf) -> anyhow::Result<Self> {
        let unusable = |error: io::Error| {
            let path = path.display();
            anyhow!("cannot use {path} as the state folder (`state_dir`): {error}")
        };
        let mut builder = DirBuilder::new();
        let created = builder.recursive(true).mode(0o700).create(&path);
        let lock = created
            .and_then(|()| open_private(&path.join(LOCK)))
            .map_err(unusable)?;
        // A command that looks for a gateway, or one that was just killed, holds it for a moment.
        for _ in 0..25 {
            match lock.try_lock() {
                Ok(()) => {
                    // The previous gateway's port may be anyone's by now.
                    let _ = fs::remove_file(path.join(ADMIN_URL));
                    return Ok(Self { path, _lock: lock });
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => return Err(unusable(error)),
            }
        }
        bail!(
            "the state folder {} is locked by another gateway; stop that one, or give this one its own `state_dir`",
            path.display()
        )
    }

    /// The admin URL of the gateway that is running on the folder at `path`, if one is.
    pub fn running_at(path: &Path) -> io::Result<Option<String>> {
        let url = File::open(path.join(LOCK)).and_then(|lock| match lock.try_lock_shared() {
            Ok(()) => Ok(None),
            Err(TryLockError::WouldBlock) => fs::read_to_string(path.join(ADMIN_URL)).map(Some),
            Err(TryLockError::Error(error)) => Err(error),
        });
        match url {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            url => url,
        }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Replaces a file as a whole and durably. It blocks.
    pub fn write(&self, name: &str, text: &str) -> anyhow::Result<()> {
        let path = self.path.join(name);
        let written = create_whole(&path, |mut file| {
            file.write_all(text.as_bytes())?;
            Ok(file.sync_all()?)
        });
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// The secret in a file, which is generated if the file is missing. It blocks.
    pub fn secret(&self, name: &str) -> anyhow::Result<String> {
        if let Some(secret) = read_secret(&self.path.join(name))? {
            return Ok(secret);
        }
        let secret = hex::encode(random::<32>()?);
        self.write(name, &secret)?;
        Ok(secret)
    }
}

/// The secret in a file, if there is such a file.
pub fn read_secret(path: &Path) -> anyhow::Result<Option<String>> {
    match fs::read_to_string(path) {
        Ok(text) => match text.trim_start_matches('\u{feff}').trim() {
            "" => bail!("{} is empty; restore it, or delete it", path.display()),
            secret => Ok(Some(secret.to_owned())),
        },
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => bail!("cannot read {}: {error}", path.display()),
    }
}

/// The secret in an environment variable. A line break at its end is not part of it, and an empty
/// variable is as good as none.
pub fn secret_from_env(name: &str) -> anyhow::Result<Option<String>> {
    let text = std::env::var_os(name).unwrap_or_default();
    let text = text
        .to_str()
        .with_context(|| format!("{name} is not UTF-8"))?;
    Ok(Some(text.trim().to_owned()).filter(|secret| !secret.is_empty()))
}

/// Bytes that nobody can guess.
pub(super) fn random<const N: usize>() -> anyhow::Result<[u8; N]> {
    let bytes = rand::generate(&SystemRandom::new());
    let bytes = bytes.map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(bytes.expose())
}

/// Fills a file under another name first, so that a crash never leaves half of it at `path`.
pub(super) fn create_whole<T>(
    path: &Path,
    write: impl FnOnce(File) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let draft = path.with_added_extension("new");
    let file = open_private(&draft)?;
    file.set_len(0)?;
    let outcome = write(file).inspect_err(|_| drop(fs::remove_file(&draft)))?;
    fs::rename(&draft, path)?;
    if let Some(folder) = path.parent() {
        File::open(folder)?.sync_all()?;
    }
    Ok(outcome)
}

fn open_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false);
    options.mode(0o600).open(path)
}
