//! How sizes, addresses and names are written in flags, variables and the config file.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use roundel_ring::MAX_LABEL;

/// Bytes, or a number and a unit. A lone letter is binary, as in memcached and Docker.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let binary = if text.ends_with(['k', 'm', 'g', 't', 'K', 'M', 'G', 'T']) { "iB" } else { "" };
    let size = format!("{text}{binary}").parse::<ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "expected a size such as 512MiB or 4GiB".into())
}

pub fn size_within(least: u64, most: u64) -> impl Fn(&str) -> Result<u64, String> + Clone {
    move |text| match size(text)? {
        small if small < least => {
            Err(format!("{small} bytes is too little; give {} or more, with its unit", ByteSize(least)))
        }
        large if large > most => Err(format!("the most is {}", ByteSize(most))),
        size => Ok(size),
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    // humantime would read `30M` as thirty months.
    let parsed = humantime::parse_duration(&text.trim().to_lowercase()).ok();
    let sane = parsed.filter(|span| span.as_secs() <= u32::MAX.into());
    sane.ok_or_else(|| "expected a time with its unit, such as 90s, 15m or 1h".into())
}

/// The name of a node or a zone.
pub fn label(text: &str) -> Result<String, String> {
    match text.trim() {
        label if label.is_empty() || label.len() > MAX_LABEL || label.contains(char::is_control) => {
            Err(format!("expected 1 to {MAX_LABEL} bytes of printable text"))
        }
        label => Ok(label.to_owned()),
    }
}

/// `HOST:PORT`, where either may be left to a default.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// An IPv6 address is held without its brackets.
    pub host: String,
    pub port: Option<u16>,
}

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self { host: "127.0.0.1".into(), port: Some(port) }
    }

    pub fn or_port(&self, port: u16) -> Self {
        Self { host: self.host.clone(), port: self.port.or(Some(port)) }
    }

    /// Parses an address for others to connect to.
    pub fn reachable(text: &str) -> Result<Self, String> {
        let address: Self = text.parse()?;
        if address.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) || address.port == Some(0) {
            return Err("nobody can connect to that; give the machine's own name or address, and a port".into());
        }
        Ok(address)
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (host, port) = match text.rsplit_once(':') {
            _ if text.bytes().all(|byte| byte.is_ascii_digit()) => ("127.0.0.1", Some(text)),
            Some((host, port)) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => (host, Some(port)),
            _ => (text, None),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        match port.map(str::parse).transpose() {
            Ok(port) if is_name || host.parse::<Ipv6Addr>().is_ok() => Ok(Self { host: host.to_owned(), port }),
            _ => Err("expected HOST:PORT, such as 10.0.0.5:7211 or [::1]:7211".into()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') { write!(f, "[{}]", self.host) } else { f.write_str(&self.host) }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_mean_what_their_unit_says() {
        for (text, bytes) in [("4GiB", 4 << 30), ("1.5 gib", 3 << 29), ("2m", 2 << 20), ("1MB", 1_000_000), ("77", 77)]
        {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "lots", "-1", "4,5GiB", "4 GiBs"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_address_may_leave_out_its_host_or_its_port() {
        for (text, full) in [
            ("db-1", "db-1:7"),
            (" a.b:9", "a.b:9"),
            ("9", "127.0.0.1:9"),
            ("::1", "[::1]:7"),
            ("[::]", "[::]:7"),
            ("[::1]:9", "[::1]:9"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().or_port(7).to_string(), full);
        }
        for text in ["", ":9", "a:", "a:70000", "http://a:9", "a b"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
        assert!(Address::reachable("0.0.0.0:9").is_err());
    }

    #[test]
    fn a_capital_m_is_minutes() {
        assert_eq!(duration("30M"), Ok(Duration::from_secs(1800)));
        assert!(duration("30").is_err());
    }
}
