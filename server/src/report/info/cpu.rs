//! INFO cpu.

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeVal;

use super::Report;

pub(super) fn section(report: &mut Report) {
    let seconds = |time: TimeVal| format!("{}.{:06}", time.tv_sec(), time.tv_usec());
    for (suffix, who) in [
        ("", UsageWho::RUSAGE_SELF),
        ("_children", UsageWho::RUSAGE_CHILDREN),
    ] {
        if let Ok(usage) = getrusage(who) {
            report.field(
                &format!("used_cpu_sys{suffix}"),
                seconds(usage.system_time()),
            );
            report.field(
                &format!("used_cpu_user{suffix}"),
                seconds(usage.user_time()),
            );
        }
    }
}
