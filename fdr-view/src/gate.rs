//! Decides who is let in: only whoever has been given the URL, and only by a name of the loopback.

use std::io;
use std::sync::Mutex;

pub struct Gate {
    token: String,
    /// It stands for the token once. A browser's command line, which any user can read, has only this.
    ticket: Mutex<Option<String>>,
}

pub enum Admission<'a> {
    /// With what follows the token.
    Admitted(&'a str),
    /// To be sent on to the page.
    Redirected,
    Refused(&'static str),
}

fn secret() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)?;
    Ok(fdr_reader::text::hex(&bytes))
}

/// It takes the same time wherever they differ.
fn are_equal(one: &str, other: &str) -> bool {
    one.len() == other.len()
        && one.bytes().zip(other.bytes()).fold(0, |bits, (a, b)| bits | a ^ b) == 0
}

/// Any port will do, since a tunnel may have another.
fn is_loopback(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|own| own.eq_ignore_ascii_case(name))
}

impl Gate {
    pub fn new() -> io::Result<Gate> {
        Ok(Gate { token: secret()?, ticket: Mutex::new(None) })
    }

    pub fn page_path(&self) -> String {
        format!("/{}/", self.token)
    }

    /// A path that leads to the page once.
    pub fn issue_ticket(&self) -> io::Result<String> {
        let ticket = secret()?;
        let path = format!("/{ticket}");
        if let Ok(mut own) = self.ticket.lock() {
            *own = Some(ticket);
        }
        Ok(path)
    }

    fn takes_ticket(&self, shown: &str) -> bool {
        self.ticket.lock().is_ok_and(|mut own| own.take_if(|own| are_equal(own, shown)).is_some())
    }

    pub fn admit<'a>(&self, host: Option<&str>, path: &'a str) -> Admission<'a> {
        if !host.is_some_and(is_loopback) {
            return Admission::Refused("fdr view answers only as 127.0.0.1 or localhost");
        }
        let path = path.strip_prefix('/').unwrap_or_default();
        match path.split_once('/') {
            Some((token, rest)) if are_equal(token, &self.token) => Admission::Admitted(rest),
            None if are_equal(path, &self.token) || self.takes_ticket(path) => {
                Admission::Redirected
            }
            _ => Admission::Refused(
                "this is not the URL that fdr view has printed; each start has a new one",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_works_once() {
        let gate = Gate::new().unwrap();
        let ticket = gate.issue_ticket().unwrap();
        assert!(matches!(gate.admit(Some("localhost:1"), &ticket), Admission::Redirected));
        assert!(matches!(gate.admit(Some("localhost:1"), &ticket), Admission::Refused(_)));
    }

    #[test]
    fn only_the_loopback_is_a_host() {
        assert!(["127.0.0.1:80", "LOCALHOST", "[::1]:9", "[::1]"].into_iter().all(is_loopback));
        assert!(
            !["localhost.example", "127.0.0.1.example:80", "localhost:80@example", ""]
                .into_iter()
                .any(is_loopback)
        );
    }
}
