//! Answers a browser on the loopback.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;

use fdr_reader::Options;
use serde_json::{Value, json};
use tiny_http::{Header, Method, Request, Response};

use crate::answers::{self, Explain};
use crate::assets;
use crate::error::{Error, Result};
use crate::gate::{Admission, Gate};
use crate::query::Query;
use crate::shelf::Shelf;

/// More than a browser has connections, so that a long pass holds up no other request.
const WORKERS: usize = 12;

const HEADERS: [(&str, &str); 5] = [
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-store"),
];

/// A server that listens.
pub struct Server {
    http: tiny_http::Server,
    port: u16,
    gate: Gate,
    shelf: Shelf,
    explain: Explain,
}

type Reply = Response<io::Cursor<Vec<u8>>>;

fn header(name: &str, value: &str) -> Header {
    Header::from_bytes(name, value).expect("the server's own headers are ASCII")
}

fn reply(status: u16, kind: &str, body: impl Into<Vec<u8>>) -> Reply {
    let mut reply =
        Response::from_data(body).with_status_code(status).with_chunked_threshold(usize::MAX);
    reply.add_header(header("Content-Type", &format!("{kind}; charset=utf-8")));
    for (name, value) in HEADERS {
        reply.add_header(header(name, value));
    }
    reply
}

impl Server {
    /// Listens on `port` of 127.0.0.1, or on any if that is 0.
    pub fn bind(
        port: u16,
        paths: Vec<PathBuf>,
        options: Options,
        explain: Explain,
    ) -> io::Result<Server> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        let port = listener.local_addr()?.port();
        // Connections inherit it. Otherwise the end of an answer may wait 40 ms for an acknowledgement.
        rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
        let http = tiny_http::Server::from_listener(listener, None).map_err(io::Error::other)?;
        Ok(Server { http, port, gate: Gate::new()?, shelf: Shelf::new(paths, options), explain })
    }

    /// The page's.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, self.gate.page_path())
    }

    /// One that leads to the page once, for a command line.
    pub fn url_for_once(&self) -> io::Result<String> {
        Ok(format!("http://127.0.0.1:{}{}", self.port, self.gate.issue_ticket()?))
    }

    /// Reads what the page asks for first.
    pub fn prepare(&self) -> std::result::Result<(), fdr_reader::Error> {
        let prepared = match self.shelf.has_list() {
            Ok(true) => self.shelf.list().map(drop),
            _ => self.shelf.open(None).map(drop),
        };
        if let Err(Error::Log(error)) = prepared { Err(error) } else { Ok(()) }
    }

    /// Answers requests until the process ends.
    pub fn run(&self) {
        std::thread::scope(|scope| {
            for _ in 0..WORKERS {
                scope.spawn(|| {
                    for request in self.http.incoming_requests() {
                        let reply = self.reply_to(&request);
                        // The browser may have gone on to something else.
                        _ = request.respond(reply);
                    }
                });
            }
        });
    }

    fn reply_to(&self, request: &Request) -> Reply {
        let host = request.headers().iter().find(|header| header.field.equiv("Host"));
        let (path, query) = request.url().split_once('?').unwrap_or((request.url(), ""));
        let path = match self.gate.admit(host.map(|header| header.value.as_str()), path) {
            Admission::Admitted(path) => path,
            Admission::Redirected => {
                return reply(303, "text/plain", "")
                    .with_header(header("Location", &self.gate.page_path()));
            }
            Admission::Refused(why) => return reply(403, "text/plain", why),
        };
        if let Some((kind, text)) = assets::find(path) {
            return reply(200, kind, text);
        }
        match self.answer(request.method(), path, &Query::parse(query)) {
            Ok(answer) => reply(200, "application/json", answer.to_string()),
            Err(error) => reply(error.status(), "text/plain", error.to_string()),
        }
    }

    fn answer(&self, method: &Method, path: &str, query: &Query) -> Result<Value> {
        let open = || self.shelf.open(query.optional("log")?);
        match (method, path) {
            (Method::Get, "api/progress") => Ok(self.shelf.progress()),
            (Method::Get, "api/list") => self.shelf.list(),
            (Method::Post, "api/refresh") => {
                self.shelf.forget();
                Ok(json!({}))
            }
            (Method::Get, "api/overview") => Ok(answers::overview(&*open()?)?),
            (Method::Get, "api/timeline") => answers::timeline(&*open()?, query),
            (Method::Get, "api/profile") => answers::profile(&*open()?, query),
            (Method::Get, "api/flame") => answers::flame(&*open()?, query),
            (Method::Get, "api/function") => answers::function(&*open()?, query),
            (Method::Get, "api/call") => answers::call(&*open()?, query),
            (Method::Get, "api/why") => answers::why(&*open()?, query, self.explain),
            (Method::Get, "api/source") => answers::source(&*open()?, query),
            _ => Err(Error::Absent("there is no such page".into())),
        }
    }
}
