//! One HTTP request on a connection of its own, to whoever issues credentials.
//!
//! It uses the TLS that brokers get, so no second library or provider enters the build.

use std::{io, net::IpAddr, sync::Arc};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Request, Response, Uri,
    body::Incoming,
    header::{HOST, HeaderValue, PROXY_AUTHORIZATION, USER_AGENT},
};
use hyper_util::{client::proxy::matcher::Matcher, rt::TokioIo};
use tokio::{net::TcpStream, task::JoinSet};

use super::credential::NoCredential;
use crate::{
    Cause,
    config::Settings,
    connector::Stream,
    net::tls::{Engine, refusal},
};

/// Far more than any token or set of keys.
const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Http {
    tls: Arc<Settings>,
    /// Where to say which authorities to trust, for errors.
    trust_setting: &'static str,
    proxies: Matcher,
}

impl Http {
    pub(super) fn new(tls: Settings, trust_setting: &'static str) -> Self {
        Self { tls: Arc::new(tls), trust_setting, proxies: Matcher::from_env() }
    }

    /// Redirects are not followed, since requests carry secrets. The caller sets the deadline.
    pub(super) async fn send(
        &self,
        mut request: Request<Bytes>,
    ) -> Result<Response<Bytes>, NoCredential> {
        let uri = std::mem::take(request.uri_mut());
        // Dropping this closes the connections.
        let mut tasks = JoinSet::new();
        let stream = if uri.scheme_str() == Some("https") {
            let settings = Arc::clone(&self.tls);
            let engine = tokio::task::spawn_blocking(move || Engine::new(&settings)).await;
            let engine = engine.map_err(|error| self.failure(error.into()))?;
            let engine = engine.map_err(|error| NoCredential::Refused(error.to_string()))?;
            self.open_securely(&engine, &uri, &mut tasks).await
        } else {
            open(&uri).await
        };
        let exchange = async {
            let host = uri.authority().map_or("", |authority| authority.as_str());
            request.headers_mut().insert(HOST, host.try_into().map_err(io::Error::other)?);
            request.headers_mut().entry(USER_AGENT).or_insert(HeaderValue::from_static("ottla"));
            *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
            let (head, body) = ask(stream?, request, &mut tasks).await?.into_parts();
            let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
            Ok(Response::from_parts(head, body.map_err(io::Error::other)?.to_bytes()))
        };
        exchange.await.map_err(|error| self.failure(error))
    }

    async fn open_securely(
        &self,
        engine: &Engine,
        uri: &Uri,
        tasks: &mut JoinSet<()>,
    ) -> io::Result<Stream> {
        let stream = self.open_by_proxy(uri, tasks).await?;
        engine.connect(stream, host(uri), self.open_by_proxy(uri, tasks)).await
    }

    /// Goes through `HTTPS_PROXY`, as librdkafka does, unless `NO_PROXY` or this machine is meant.
    async fn open_by_proxy(&self, uri: &Uri, tasks: &mut JoinSet<()>) -> io::Result<Stream> {
        let is_local = host(uri) == "localhost"
            || host(uri).parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let Some(proxy) = self.proxies.intercept(uri).filter(|_| !is_local) else {
            return open(uri).await;
        };
        if proxy.uri().scheme_str() != Some("http") {
            return Err(io::Error::other("`HTTPS_PROXY` must be an http:// address"));
        }
        let target = format!("{}:{}", uri.host().unwrap_or_default(), port(uri));
        let mut request = Request::connect(&target).header(HOST, &target);
        if let Some(login) = proxy.basic_auth() {
            request = request.header(PROXY_AUTHORIZATION, login);
        }
        let request = request.body(Bytes::new()).map_err(io::Error::other)?;
        let response = ask(open(proxy.uri()).await?, request, tasks).await?;
        if !response.status().is_success() {
            return Err(io::Error::other(format!("the proxy answers {}", response.status())));
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(io::Error::other)?)))
    }

    fn failure(&self, error: io::Error) -> NoCredential {
        let Some(sentence) = refusal::explain(&error) else {
            return NoCredential::Unavailable(Cause::new(error).to_string());
        };
        // The second half of the sentence names the settings for brokers.
        let cause = sentence.split("; ").next().unwrap_or_default().replace("broker", "server");
        NoCredential::Refused(format!("{cause}; see {}", self.trust_setting))
    }
}

fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn port(uri: &Uri) -> u16 {
    uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 })
}

async fn open(uri: &Uri) -> io::Result<Stream> {
    Ok(Box::new(TcpStream::connect((host(uri), port(uri))).await?))
}

async fn ask(
    stream: Stream,
    request: Request<Bytes>,
    tasks: &mut JoinSet<()>,
) -> io::Result<Response<Incoming>> {
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    // The connection's failure reaches the request as well.
    tasks.spawn(async { drop(connection.with_upgrades().await) });
    sender.send_request(request.map(Full::new)).await.map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
    };

    use super::*;
    use crate::ClientConfig;

    fn http() -> Http {
        Http::new(ClientConfig::new("unused").settle().unwrap(), "")
    }

    /// Reads the head of one request, and answers it.
    async fn serve(listener: &TcpListener, answer: &[u8]) -> String {
        let (mut stream, mut head) =
            (BufReader::new(listener.accept().await.unwrap().0), String::new());
        while stream.read_line(&mut head).await.unwrap() > 2 {}
        // The client may hang up on a long answer.
        let _ = stream.write_all(answer).await;
        head
    }

    #[tokio::test]
    async fn a_proxy_is_asked_for_a_tunnel() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = format!("http://me:pw@{}", listener.local_addr().unwrap());
        let http = Http { proxies: Matcher::builder().https(proxy).build(), ..http() };
        let (uri, mut tasks) = (Uri::from_static("https://login.invalid/token"), JoinSet::new());
        let (tunnel, head) = tokio::join!(
            http.open_by_proxy(&uri, &mut tasks),
            serve(&listener, b"HTTP/1.1 200 OK\r\n\r\n!")
        );
        assert!(head.starts_with("CONNECT login.invalid:443 ") && head.contains("Basic bWU6cHc="));
        assert_eq!(tunnel.unwrap().read_u8().await.unwrap(), b'!');
    }

    #[tokio::test]
    async fn a_body_past_the_limit_is_refused() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let request = Request::get(format!("http://{}", listener.local_addr().unwrap()));
        let answer = [&b"HTTP/1.1 200 OK\r\n\r\n"[..], &vec![b' '; MAX_BODY_BYTES + 1]].concat();
        let http = http();
        let (outcome, head) =
            tokio::join!(http.send(request.body(Bytes::new()).unwrap()), serve(&listener, &answer));
        assert!(head.starts_with("GET / HTTP/1.1\r\n"), "{head}");
        assert!(outcome.unwrap_err().to_string().contains("limit"));
    }
}
