//! Opens a listening socket inside a sandbox's network, so that the host's proxy serves it with no
//! relay between.
//!
//! A socket belongs for good to the network namespace that it was made in. Only a process with one
//! thread may join the sandbox's user namespace, so a short-lived fork makes the socket and hands
//! it back.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketType,
};
use rustix::process::{Pid, WaitOptions};

/// The ioctl that gives the user namespace which owns another namespace.
const NS_GET_USERNS: libc::Ioctl = 0xb701;

pub(super) fn listen_beside(pid: i32, port: u16) -> io::Result<TcpListener> {
    let network = OwnedFd::from(File::open(format!("/proc/{pid}/ns/net"))?);
    // SAFETY: this ioctl takes no argument, and returns a new descriptor that nothing else owns.
    let user =
        unsafe { OwnedFd::from_raw_fd(checked(libc::ioctl(network.as_raw_fd(), NS_GET_USERNS))?) };
    let (ours, theirs) = UnixStream::pair()?;

    // SAFETY: the child only makes system calls, and leaves by `_exit`.
    let child = checked(unsafe { libc::fork() })?;
    let Some(child) = Pid::from_raw(child) else {
        let error = send_listener(&user, &network, port, &theirs).err();
        let status = error.map_or(0, |error| error.raw_os_error().unwrap_or(1));
        // SAFETY: ends the fork without running anything of the parent's.
        unsafe { libc::_exit(status) }
    };
    let status =
        rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()))?;
    match status.and_then(|(_, status)| status.exit_status()) {
        Some(0) => receive_listener(&ours),
        Some(errno) => Err(io::Error::from_raw_os_error(errno)),
        None => Err(io::ErrorKind::Interrupted.into()),
    }
}

fn send_listener(
    user: &OwnedFd,
    network: &OwnedFd,
    port: u16,
    parent: &UnixStream,
) -> io::Result<()> {
    for (namespace, kind) in [(user, libc::CLONE_NEWUSER), (network, libc::CLONE_NEWNET)] {
        // SAFETY: the descriptor is open, and the call touches no memory.
        checked(unsafe { libc::setns(namespace.as_raw_fd(), kind) })?;
    }
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
    // Loopback is the namespace's only interface, but may not be up yet.
    rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port))?;
    rustix::net::listen(&socket, 256)?;

    let descriptors = [socket.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let data = [IoSlice::new(b"x")];
    rustix::net::sendmsg(parent, &data, &mut control, SendFlags::empty())?;
    Ok(())
}

fn receive_listener(child: &UnixStream) -> io::Result<TcpListener> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    rustix::net::recvmsg(child, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
    let socket = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    socket
        .map(TcpListener::from)
        .ok_or_else(|| io::Error::other("the sandbox's socket did not arrive"))
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
