//! What a policy names on disk: certificates, keys and static answers.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use ring::digest::{SHA256, digest};
use rustls::sign::CertifiedKey;

use super::CertificateStatus;
use crate::policy::{self, Fallback, Policy, Problem, Size, Source};
use crate::tls::{self, Identities, Subject};
use crate::upstream::UpstreamTls;

const MAX_FILE: Size = Size::mib(16);

/// Files as they were when they were read; none for one that could not be.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Files(BTreeMap<PathBuf, Option<Bytes>>);

impl Files {
    /// Reads a file, once however often it is asked for.
    pub(super) fn read(&mut self, path: &Path) -> io::Result<Bytes> {
        if let Some(Some(known)) = self.0.get(path) {
            return Ok(known.clone());
        }
        let contents = read_bounded(path);
        self.0
            .insert(path.to_owned(), contents.as_ref().ok().cloned());
        contents
    }

    /// Notes a policy file as it was read.
    pub(super) fn note(&mut self, source: &Source) {
        self.0
            .insert(source.path.clone(), Some(source.text.clone().into()));
    }

    /// Notes the files of `other` too.
    pub(super) fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    /// The same files as they are now.
    #[must_use]
    pub(super) fn reread(&self) -> Self {
        Self(
            self.paths()
                .map(|path| (path.to_owned(), read_bounded(path).ok()))
                .collect(),
        )
    }

    /// The files that were asked for.
    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(PathBuf::as_path)
    }
}

fn read_bounded(path: &Path) -> io::Result<Bytes> {
    let mut contents = Vec::new();
    File::open(path)?
        .take(MAX_FILE.0 + 1)
        .read_to_end(&mut contents)?;
    if contents.len() > MAX_FILE.bytes() {
        return Err(io::Error::other(format!("it is larger than {MAX_FILE}")));
    }
    Ok(contents.into())
}

/// Everything that a policy names on disk, read and checked.
#[derive(Default)]
pub(super) struct Materials {
    pub(super) certificate: Option<Identities>,
    pub(super) admin_certificate: Option<Identities>,
    /// Every certificate that the gateway presents, each file once.
    pub(super) presented: Vec<CertificateStatus>,
    pub(super) upstream_tls: BTreeMap<String, UpstreamTls>,
    /// The file of each route's static fallback.
    pub(super) bodies: BTreeMap<String, Bytes>,
}

struct FileReader<'a> {
    policy: &'a Policy,
    files: &'a mut Files,
    /// The digests of the files read, since it was last taken.
    digests: Vec<u8>,
    presented: Vec<CertificateStatus>,
}

impl Materials {
    /// Reads them, noting each file in `files`.
    pub(super) fn read(policy: &Policy, files: &mut Files) -> Result<Self, Problem> {
        let mut reader = FileReader {
            policy,
            files,
            digests: Vec::new(),
            presented: Vec::new(),
        };
        let mut materials = Self::default();
        if let Some(tls) = &policy.tls {
            materials.certificate = Some(reader.listener(&["tls"], tls)?);
        }
        if let Some(tls) = &policy.admin.tls {
            materials.admin_certificate =
                Some(reader.listener(&["admin", "tls"], std::slice::from_ref(tls))?);
        }
        for (name, upstream) in &policy.upstreams {
            if upstream.origins().any(|server| server.tls) {
                let tls = reader.upstream(&["upstreams", name, "tls"], &upstream.tls)?;
                materials.upstream_tls.insert(name.clone(), tls);
            }
        }
        for (name, route) in &policy.routes {
            if let Some(Fallback::Static(policy::Static {
                file: Some(file), ..
            })) = route.fallback.last()
            {
                let place = [
                    "routes",
                    name,
                    "fallback",
                    &(route.fallback.len() - 1).to_string(),
                    "static",
                ];
                materials
                    .bodies
                    .insert(name.clone(), reader.parse(&place, "file", file, Ok)?);
            }
        }
        materials.presented = reader.presented;
        Ok(materials)
    }
}

impl FileReader<'_> {
    fn parse<T>(
        &mut self,
        place: &[&str],
        key: &str,
        file: &Path,
        parse: impl FnOnce(Bytes) -> anyhow::Result<T>,
    ) -> Result<T, Problem> {
        let path = self.policy.path(file);
        let contents = self
            .files
            .read(&path)
            .inspect(|contents| self.digests.extend(digest(&SHA256, contents).as_ref()));
        contents
            .map_err(Into::into)
            .and_then(parse)
            .map_err(|cause| {
                Problem::new(
                    place.iter().chain([&key]),
                    format!("cannot use {}: {cause:#}", path.display()),
                )
            })
    }

    fn listener(&mut self, place: &[&str], all: &[policy::Tls]) -> Result<Identities, Problem> {
        let mut identities = Identities::default();
        for (index, tls) in all.iter().enumerate() {
            let (index, mut place) = (index.to_string(), place.to_vec());
            place.extend((all.len() > 1).then_some(&*index));
            let (identity, names) = self.identity(&place, &tls.cert, &tls.key)?;
            identities.add(&identity, &names);
        }
        Ok(identities)
    }

    /// A certificate with its key, and the names that it is for.
    fn identity(
        &mut self,
        place: &[&str],
        cert: &Path,
        key: &Path,
    ) -> Result<(Arc<CertifiedKey>, Vec<String>), Problem> {
        let (Subject { names, expires }, chain) = self.parse(place, "cert", cert, |pem| {
            let chain = tls::certificates(&pem)?;
            Ok((Subject::of(&chain)?, chain))
        })?;
        let identity = self.parse(place, "key", key, |pem| tls::identity(chain, &pem))?;
        let file = self.policy.path(cert).display().to_string();
        if self.presented.iter().all(|known| known.file != file) {
            self.presented.push(CertificateStatus {
                file,
                names: names.clone(),
                expires,
                place: place
                    .iter()
                    .chain(&["cert"])
                    .map(ToString::to_string)
                    .collect(),
            });
        }
        Ok((identity, names))
    }

    fn upstream(
        &mut self,
        place: &[&str],
        spec: &policy::UpstreamTls,
    ) -> Result<UpstreamTls, Problem> {
        self.digests.clear();
        let roots = match &spec.ca {
            Some(ca) => self.parse(place, "ca", ca, |pem| tls::Authorities::from_pem(&pem))?,
            None => tls::Authorities::of_system()
                .map_err(|cause| Problem::new(place, cause.to_string()))?,
        };
        let pair = spec.cert.as_ref().zip(spec.key.as_ref());
        let identity = pair
            .map(|(cert, key)| self.identity(place, cert, key))
            .transpose()?;
        Ok(UpstreamTls {
            config: tls::Connector::new(roots, identity.map(|(identity, _)| identity))
                .map_err(|cause| Problem::new(place, cause.to_string()))?,
            files: std::mem::take(&mut self.digests),
        })
    }
}
