//! The names by which others reach a broker that has its own CA.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use countersign_proto::dial::parse_addresses;
use countersign_proto::join::MOST_ADDRESSES;

use crate::BrokerConfig;

/// The names for its certificate, and the addresses for its join tokens.
pub fn of(config: &BrokerConfig, listening: SocketAddr) -> (Vec<String>, Vec<String>) {
    let own = if listening.ip().is_unspecified() {
        interfaces(listening.ip())
    } else {
        vec![listening.ip()]
    };
    let own: Vec<String> = own.iter().map(ToString::to_string).collect();

    let mut advertised: Vec<&String> = config.names.iter().collect();
    advertised.retain(|name| !name.contains('*'));
    if advertised.is_empty() {
        advertised.extend(&own);
    }
    let address = |name: &String| match name.parse::<IpAddr>() {
        Ok(ip) => SocketAddr::new(ip, listening.port()).to_string(),
        Err(_) => format!("{name}:{}", listening.port()),
    };
    advertised.truncate(MOST_ADDRESSES);
    let addresses = advertised.into_iter().map(address).collect();

    let system = rustix::system::uname();
    let machine = system.nodename().to_str().ok();
    let mut names = Vec::from(["localhost", "127.0.0.1", "::1"].map(str::to_owned));
    names.extend(machine.filter(|name| name.is_ascii()).map(str::to_owned));
    names.push(listening.ip().to_string());
    names.extend(own);
    names.extend(config.names.iter().cloned());
    let peers_dial = config
        .advertise
        .iter()
        .flat_map(|address| parse_addresses(address));
    names.extend(peers_dial.flatten().map(|address| address.host));
    names.sort();
    names.dedup();
    (names, addresses)
}

/// An address at which another machine could reach the listener.
pub fn own_address(listening: SocketAddr) -> SocketAddr {
    if !listening.ip().is_unspecified() {
        return SocketAddr::new(listening.ip(), listening.port());
    }
    let outward = interfaces(listening.ip()).first().copied();
    SocketAddr::new(outward.unwrap_or(listening.ip()), listening.port())
}

/// This machine's addresses that a listener on `any` answers at and another machine could use;
/// failing that, loopback.
fn interfaces(any: IpAddr) -> Vec<IpAddr> {
    let all = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let outward = all.filter(|interface| !interface.is_loopback() && !interface.is_link_local());
    let mut found: Vec<IpAddr> = outward.map(|interface| interface.ip()).collect();
    found.retain(|ip| any.is_ipv6() || ip.is_ipv4());
    if found.is_empty() {
        found.push(Ipv4Addr::LOCALHOST.into());
    }
    found
}
