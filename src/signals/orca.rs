//! Reads ORCA load reports from the `endpoint-load-metrics` response header.

use serde::Deserialize;

/// ORCA lets utilisation pass 1 when a soft limit is exceeded. Far beyond that it is a percentage
/// or a mistake, and must not shed anything.
const MAX_UTILIZATION: f64 = 3.0;

/// Why a report cannot be used. It never quotes the header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadReport {
    /// Another form, such as `BIN`.
    #[error("it does not start with TEXT or JSON")]
    Form,
    /// Broken syntax.
    #[error("it is neither a list of name=number nor a JSON object")]
    Syntax,
    /// A figure that is not a share.
    #[error("a utilisation in it is not a number from 0 to {MAX_UTILIZATION}")]
    Range,
    /// Only other figures.
    #[error("it has no cpu_utilization or application_utilization")]
    Missing,
}

#[derive(Default, Deserialize)]
struct Figures {
    #[serde(alias = "cpuUtilization")]
    cpu_utilization: Option<f64>,
    #[serde(alias = "applicationUtilization")]
    application_utilization: Option<f64>,
}

/// The higher of a report's CPU and application utilisation.
pub fn utilization(header: &[u8]) -> Result<f64, BadReport> {
    let header = str::from_utf8(header).map_err(|_| BadReport::Syntax)?;
    let figures = match header.trim().split_once([' ', '\t']) {
        Some((form, list)) if form.eq_ignore_ascii_case("TEXT") => from_text(list)?,
        Some((form, object)) if form.eq_ignore_ascii_case("JSON") => from_json(object)?,
        _ => return Err(BadReport::Form),
    };
    let shares = [figures.cpu_utilization, figures.application_utilization];
    let shares = shares.into_iter().flatten();
    if shares
        .clone()
        .any(|share| !(0.0..=MAX_UTILIZATION).contains(&share))
    {
        return Err(BadReport::Range);
    }
    shares.reduce(f64::max).ok_or(BadReport::Missing)
}

fn from_json(object: &str) -> Result<Figures, BadReport> {
    // serde would also fill a struct from an array.
    let figures = object
        .trim_start()
        .starts_with('{')
        .then(|| serde_json::from_str(object).ok());
    figures.flatten().ok_or(BadReport::Syntax)
}

fn from_text(list: &str) -> Result<Figures, BadReport> {
    let mut figures = Figures::default();
    for pair in list.split(',').filter(|pair| !pair.trim().is_empty()) {
        let (name, value) = pair.split_once(['=', ':']).ok_or(BadReport::Syntax)?;
        let figure = match name.trim() {
            "cpu_utilization" => &mut figures.cpu_utilization,
            "application_utilization" => &mut figures.application_utilization,
            _ => continue,
        };
        *figure = Some(value.trim().parse().map_err(|_| BadReport::Range)?);
    }
    Ok(figures)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_gives_the_higher_utilization() {
        for header in [
            "TEXT cpu_utilization=0.3, application_utilization=0.4",
            "TEXT cpu_utilization:0.4,application_utilization: 0.1,",
            "TEXT named_metrics.queue=900, mem_utilization=0.99, cpu_utilization=4e-1",
            r#"JSON {"cpu_utilization": 0.4, "named_metrics": {"queue": 900}}"#,
            r#"JSON {"cpuUtilization": 0.1, "applicationUtilization": 0.4}"#,
        ] {
            assert_eq!(utilization(header.as_bytes()), Ok(0.4), "{header}");
        }
    }

    #[test]
    fn a_bad_report_says_what_is_wrong() {
        for (header, problem) in [
            ("", BadReport::Form),
            ("BIN CTMzMzMzM9M/", BadReport::Form),
            ("cpu_utilization=0.99", BadReport::Form),
            ("TEXT busy", BadReport::Syntax),
            ("JSON [0.99, 0.99]", BadReport::Syntax),
            ("JSON {", BadReport::Syntax),
            ("TEXT cpu_utilization=NaN", BadReport::Range),
            ("TEXT cpu_utilization=inf", BadReport::Range),
            ("TEXT cpu_utilization=-1", BadReport::Range),
            ("TEXT cpu_utilization=45", BadReport::Range),
            ("TEXT cpu_utilization=high", BadReport::Range),
            ("TEXT mem_utilization=0.99", BadReport::Missing),
        ] {
            assert_eq!(utilization(header.as_bytes()), Err(problem), "{header}");
        }
    }
}
