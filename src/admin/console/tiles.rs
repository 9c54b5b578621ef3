//! Which of the console's four tiles lights up while a signal sheds.

use serde_json::Value;

use crate::admission::overload::Signal;

/// A tile has the name of its `system` ceiling.
fn tile(signal: Signal) -> Option<&'static str> {
    match signal {
        Signal::ResponseTime
        | Signal::CoreResponseTime
        | Signal::CoreElsewhere
        | Signal::RtCeiling => Some("rt"),
        Signal::FullQueue
        | Signal::Overdue
        | Signal::LongCalls
        | Signal::FallbackRamp
        | Signal::InFlightCeiling => Some("in_flight"),
        Signal::SchedulingDelay | Signal::CpuCeiling => Some("cpu"),
        Signal::LoadCeiling => Some("load"),
        // No tile shows these figures: the CPU tile is the gateway's own.
        Signal::Utilization | Signal::RpsCeiling => None,
    }
}

/// The module that `page/tiles.d.ts` describes.
pub(super) fn script() -> String {
    let tiles = Value::from_iter(Signal::ALL.map(|signal| (signal.as_str(), tile(signal))));
    format!("export const TILES = {tiles};\n")
}
