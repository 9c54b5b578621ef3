//! Any text is a value or an error, and a value that the gateway prints reads back the same.

#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use corelane::policy::*;

fn reads_back<T: FromStr<Err: Debug> + Display>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        let printed = value.to_string();
        assert_eq!(printed.parse::<T>().expect(&printed).to_string(), printed);
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    reads_back::<Time>(text);
    reads_back::<Percent>(text);
    reads_back::<Size>(text);
    reads_back::<Rate>(text);
    reads_back::<Window>(text);
    reads_back::<Origin>(text);
    reads_back::<PathPattern>(text);
    let _ = (
        text.parse::<Statuses>(),
        text.parse::<GrpcCode>(),
        text.parse::<FinalStatus>(),
    );
    let _ = (
        text.parse::<Listen>(),
        text.parse::<Network>(),
        text.parse::<Prefix>(),
    );
    let _ = (
        text.parse::<Host>(),
        text.parse::<HostPattern>(),
        text.parse::<AllowedOrigin>(),
    );
    let _ = (text.parse::<RedisUrl>(), text.parse::<MetricsUrl>());
});
