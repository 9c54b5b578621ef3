//! Metrics in the Prometheus text format.

use parking_lot::Mutex;
use prometheus::TextEncoder;
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

use super::Routes;
use super::requests::each_route;
use super::{BUCKETS, DURATION, DURATION_HELP, Instrument, Reader};

pub(super) fn write_metric(text: &mut String, instrument: Instrument, read: &Reader) {
    let (kind, name, help) = match instrument {
        Instrument::Counter(name, unit, help) => {
            (MetricType::COUNTER, spelt(name, unit) + "_total", help)
        }
        Instrument::Gauge(name, unit, help) => (MetricType::GAUGE, spelt(name, unit), help),
    };
    let mut all = Vec::new();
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
    write(text, kind, name, help, all);
}

pub(super) fn write_durations(text: &mut String, routes: &Mutex<Routes>) {
    let mut all = Vec::new();
    each_route(routes, |exported, counters, _| {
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
    write(
        text,
        MetricType::HISTOGRAM,
        spelt(DURATION, "s"),
        DURATION_HELP,
        all,
    );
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

fn write(text: &mut String, kind: MetricType, name: String, help: &str, series: Vec<Metric>) {
    let mut family = MetricFamily::default();
    family.set_field_type(kind);
    family.set_name(name);
    family.set_help(help.into());
    family.set_metric(series);
    // The only error is a metric with no series, of which nothing is written.
    let _ = TextEncoder::new().encode_utf8(&[family], text);
}
