//! Keeps a sandboxed browser from taking itself for offline.
//!
//! Chromium lists the network's interfaces over netlink, finds only loopback, and tells every page
//! that `navigator.onLine` is false. Where it cannot have a netlink socket it assumes that it is
//! online, in every frame and worker.

/// A seccomp program that refuses netlink sockets, as bubblewrap reads it. `None` on a processor
/// for which none can be made.
#[cfg(target_os = "linux")]
pub(super) fn filter() -> Option<Vec<u8>> {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    let family = libc::AF_NETLINK.try_into().ok()?;
    let is_netlink = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, family);
    let rule = SeccompRule::new(vec![is_netlink.ok()?]).ok()?;
    #[allow(
        clippy::useless_conversion,
        reason = "a long has 32 bits on some processors"
    )]
    let filter = SeccompFilter::new(
        [(libc::SYS_socket.into(), vec![rule])].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EAFNOSUPPORT.try_into().ok()?),
        std::env::consts::ARCH.try_into().ok()?,
    );

    let mut bytes = Vec::new();
    for instruction in BpfProgram::try_from(filter.ok()?).ok()? {
        bytes.extend(instruction.code.to_ne_bytes());
        bytes.extend([instruction.jt, instruction.jf]);
        bytes.extend(instruction.k.to_ne_bytes());
    }
    Some(bytes)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn filter() -> Option<Vec<u8>> {
    None
}
