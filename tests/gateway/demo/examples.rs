//! Everything in `policies/` is sound, and so is every example that a release has shipped.

use std::fs;
use std::path::Path;

use crate::support::Setup;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/policies");
/// The examples as they were released. Users have copies, so these are never edited.
const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/policies-0.1.0");
const FIRST_LINE: &str = "# yaml-language-server: $schema=policy.schema.json\n";

/// A copy of a folder, with the certificates that a user would supply, and its policies' names.
fn copy(folder: &str) -> (Setup, Vec<String>) {
    let mut setup = Setup::new("")
        .without_env("CORELANE__LISTEN")
        .without_env("CORELANE__ADMIN__LISTEN");
    let mut policies = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_file() {
            setup = setup.file(&name, fs::read(entry.path()).unwrap());
        }
        if entry.path().extension().is_some_and(|it| it == "yaml") {
            policies.push(name);
        }
    }
    fs::create_dir(setup.path("certs")).unwrap();
    for name in ["gateway", "client", "ca", "shop", "blog"] {
        let pair = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        setup = setup
            .file(&format!("certs/{name}.pem"), pair.cert.pem())
            .file(
                &format!("certs/{name}.key"),
                pair.signing_key.serialize_pem(),
            );
    }
    (setup, policies)
}

#[tokio::test]
async fn every_example_passes_a_strict_check_and_names_the_schema() {
    let (setup, policies) = copy(FOLDER);
    assert!(policies.iter().any(|name| name == "shop.yaml"));
    for name in policies {
        let text = fs::read_to_string(setup.path(&name)).unwrap();
        assert!(text.starts_with(FIRST_LINE), "{name}");
        let ran = setup.run(&["check", "--strict", &name]).await;
        assert_eq!((ran.code, &*ran.stderr), (0, ""), "{name}");
    }
}

#[tokio::test]
async fn the_released_examples_still_pass_a_strict_check_and_keep_their_classes() {
    let (setup, policies) = copy(RELEASED);
    assert_eq!(policies.len(), 15);
    for name in policies {
        let ran = setup.run(&["check", "--strict", &name]).await;
        assert_eq!((ran.code, &*ran.stderr), (0, ""), "{name}");
    }
    for (policy, method, path, class) in [
        ("minimal.yaml", "POST", "/pay/7", "core"),
        ("minimal.yaml", "GET", "/payroll", "auxiliary"),
        ("shop.yaml", "POST", "/pay", "core"),
        (
            "shop.yaml",
            "GET",
            "/reports/export",
            "auxiliary, priority low",
        ),
    ] {
        let told = setup.run(&["explain", policy, method, path]).await.stdout;
        let mut classes = told.lines().filter_map(|line| line.strip_prefix("class"));
        assert!(classes.any(|it| it.trim().starts_with(class)), "{told}");
    }
}

#[test]
fn the_smallest_useful_policy_is_under_ten_lines() {
    let text = fs::read_to_string(Path::new(FOLDER).join("minimal.yaml")).unwrap();
    assert!(text.lines().count() < 10);
}
