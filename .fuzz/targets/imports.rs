//! Any file, read as each format, is an error or becomes a policy that passes `check`.

#![no_main]

use corelane::offline::import::{Input, Options, import};
use corelane::policy::Source;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for name in ["a.yml", "a.properties", "a.json"] {
        if let Ok(imported) =
            Input::read(name, bytes).and_then(|input| import(&[input], &Options::default()))
        {
            assert!(!imported.report.contains('\x1b'), "{:?}", imported.report);
            Source::new("policy.yaml", imported.policy)
                .policy()
                .unwrap();
        }
    }
});
