//! The process's memory, as the kernel sees it.

pub(crate) fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let (_, rest) = status.split_once("VmRSS:")?;
    Some(rest.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}
