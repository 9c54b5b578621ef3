//! Everything in `policies/` is sound.

use std::fs;
use std::path::Path;

use crate::support::Setup;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/policies");
const FIRST_LINE: &str = "# yaml-language-server: $schema=policy.schema.json\n";

/// A copy of the folder, with the certificates that a user would supply.
fn copy() -> (Setup, Vec<String>) {
    let (mut setup, mut policies) = (Setup::new(""), Vec::new());
    for entry in fs::read_dir(FOLDER).unwrap().map(Result::unwrap) {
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
    let (setup, policies) = copy();
    assert!(policies.iter().any(|name| name == "shop.yaml"));
    let setup = setup
        .without_env("CORELANE__LISTEN")
        .without_env("CORELANE__ADMIN__LISTEN");
    for name in policies {
        let text = fs::read_to_string(setup.path(&name)).unwrap();
        assert!(text.starts_with(FIRST_LINE), "{name}");
        let ran = setup.run(&["check", "--strict", &name]).await;
        assert_eq!((ran.code, &*ran.stderr), (0, ""), "{name}");
    }
}

#[test]
fn the_smallest_useful_policy_is_under_ten_lines() {
    let text = fs::read_to_string(Path::new(FOLDER).join("minimal.yaml")).unwrap();
    assert!(text.lines().count() < 10);
}
