//! TLS settings from PEM files.

/// Makes ring the process's cryptography, which rustls, reqwest and redis all then use.
#[expect(
    deprecated,
    reason = "the alternative, aws-lc, needs more than a C compiler to build"
)]
pub fn install_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}
