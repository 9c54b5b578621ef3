//! Metrics in the Prometheus text format.

use parking_lot::Mutex;
use prometheus::TextEncoder;
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

use super::requests::each_route;
use super::{BUCKETS, DURATION, DURATION_HELP, Instrument, Reader, Routes, Sheets};

/// The encoder wants series as values, which take several times the room of their text. So it
/// gets this many at a time.
const AT_ONCE: usize = 1000;

/// Writes the series of one metric.
struct Writer<'a> {
    text: &'a mut String,
    family: MetricFamily,
    has_heading: bool,
}

pub(super) fn write_metric(text: &mut String, instrument: Instrument, read: &Reader) {
    let (kind, name, help) = match instrument {
        Instrument::Counter(name, unit, help) => {
            (MetricType::COUNTER, spelt(name, unit) + "_total", help)
        }
        Instrument::Gauge(name, unit, help) => (MetricType::GAUGE, spelt(name, unit), help),
    };
    let mut all = Writer::new(text, kind, name, help);
    read(&mut |value, labels| {
        let mut series = labelled(labels);
        if kind == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            series.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            series.set_gauge(gauge);
        }
        all.push(series);
    });
    all.flush();
}

pub(super) fn write_durations(text: &mut String, routes: &Mutex<Routes>, sheets: &Sheets) {
    let mut all = Writer::new(
        text,
        MetricType::HISTOGRAM,
        spelt(DURATION, "s"),
        DURATION_HELP,
    );
    each_route(routes, sheets, |exported, counters, _| {
        if exported.route.class.is_none() {
            return;
        }
        let mut so_far = 0;
        let buckets = BUCKETS
            .into_iter()
            .zip(counters.durations)
            .map(|(bound, count)| {
                so_far += count;
                let mut bucket = Bucket::default();
                bucket.set_upper_bound(bound);
                bucket.set_cumulative_count(so_far);
                bucket
            });
        let mut histogram = Histogram::default();
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(counters.durations.iter().sum());
        histogram.set_sample_sum(counters.seconds);
        let mut series = labelled(&exported.route.labels());
        series.set_histogram(histogram);
        all.push(series);
    });
    all.flush();
}

/// The name that Prometheus would give the metric if it came over OTLP.
fn spelt(name: &str, unit: &str) -> String {
    let unit = match unit {
        "s" => "_seconds",
        "By" => "_bytes",
        "1" => "_ratio",
        _ => "",
    };
    name.replace('.', "_") + unit
}

fn labelled(labels: &[(&str, &str)]) -> Metric {
    let pair = |&(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    Metric::from_label(labels.iter().map(pair).collect())
}

impl<'a> Writer<'a> {
    fn new(text: &'a mut String, kind: MetricType, name: String, help: &str) -> Self {
        let mut family = MetricFamily::default();
        family.set_field_type(kind);
        family.set_name(name);
        family.set_help(help.into());
        Self {
            text,
            family,
            has_heading: false,
        }
    }

    fn push(&mut self, series: Metric) {
        self.family.mut_metric().push(series);
        if self.family.get_metric().len() == AT_ONCE {
            self.flush();
        }
    }

    fn flush(&mut self) {
        // The only error is a metric with no series, of which nothing is written.
        let piece = TextEncoder::new().encode_to_string(std::slice::from_ref(&self.family));
        let piece = piece.unwrap_or_default();
        let lines = piece.split_inclusive('\n');
        self.text
            .extend(lines.skip_while(|line| self.has_heading && line.starts_with('#')));
        self.family.mut_metric().clear();
        self.has_heading = true;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_metric_has_one_heading_however_many_series_it_has() {
        for count in [0, 1, AT_ONCE, 2 * AT_ONCE + 1] {
            let read: Reader = Arc::new(move |series| {
                (0..count).for_each(|number| series(1.0, &[("route", &number.to_string())]));
            });
            let mut text = String::new();
            write_metric(&mut text, Instrument::Gauge("a.b", "", "Help."), &read);
            let heading = text
                .lines()
                .take_while(|line| line.starts_with('#'))
                .count();
            assert_eq!(heading, 2 * count.min(1));
            assert_eq!(text.lines().count(), heading + count);
        }
    }
}
