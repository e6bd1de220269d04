//! A TCP stream that [coalesces](super::coalescing) the reads of a response that arrives in small pieces.

use std::{
    io::{self, Read},
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, Sleep, sleep},
};

use super::coalescing::{Coalescing, REST};

pub(super) struct Socket {
    state: State,
    coalescing: Coalescing,
}

enum State {
    Watched(TcpStream),
    /// Out of the reactor, which would wake for each packet even with no task waiting.
    /// `SO_RCVLOWAT` would do the same, but cannot be set without `unsafe`.
    Resting(std::net::TcpStream, Pin<Box<Sleep>>),
    /// The reactor refused to take it or to let it go.
    Closed,
}

impl Socket {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self { state: State::Watched(stream), coalescing: Coalescing::default() }
    }

    fn rest(&mut self) -> io::Result<()> {
        if let State::Watched(stream) = mem::replace(&mut self.state, State::Closed) {
            self.state = State::Resting(stream.into_std()?, Box::pin(sleep(REST)));
        }
        Ok(())
    }

    /// Ends any rest.
    fn watched(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        self.state = match mem::replace(&mut self.state, State::Closed) {
            State::Resting(stream, _) => State::Watched(TcpStream::from_std(stream)?),
            other => other,
        };
        match &mut self.state {
            State::Watched(stream) => Ok(Pin::new(stream)),
            _ => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    /// What is read after a write is another response.
    fn for_request(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        self.coalescing = Coalescing::default();
        self.watched()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { state, coalescing } = &mut *self;
        while let State::Resting(stream, rest) = state {
            ready!(rest.as_mut().poll(context));
            match stream.read(buffer.initialize_unfilled()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => {
                    let bytes = outcome?;
                    buffer.advance(bytes);
                    coalescing.received(bytes);
                    return Poll::Ready(Ok(()));
                }
            }
            let now = Instant::now();
            if !coalescing.ran_dry(now) {
                break;
            }
            rest.as_mut().reset(now + REST);
        }

        let room = buffer.remaining();
        let outcome = self.watched()?.poll_read(context, buffer);
        self.coalescing.received(room - buffer.remaining());
        if outcome.is_pending() && self.coalescing.ran_dry(Instant::now()) {
            self.rest()?;
            return self.poll_read(context, buffer);
        }
        outcome
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.for_request()?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.for_request()?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.watched()?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.watched()?.poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Write, time::Duration};

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// A socket that a run of single bytes has sent to rest, and its peer.
    async fn resting() -> (Socket, std::net::TcpStream) {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut socket, (mut peer, _)) = (Socket::new(stream), listener.accept().unwrap());
        peer.set_nodelay(true).unwrap();
        for byte in 0..100 {
            tokio::time::advance(Duration::from_micros(200)).await;
            peer.write_all(&[byte]).unwrap();
            assert_eq!(socket.read_u8().await.unwrap(), byte);
            assert!(is_dry(&mut socket).await);
            if matches!(socket.state, State::Resting(..)) {
                return (socket, peer);
            }
        }
        panic!("it never rested");
    }

    async fn is_dry(socket: &mut Socket) -> bool {
        tokio::select! {
            biased;
            _ = socket.read_u8() => false,
            () = async {} => true,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn what_comes_in_a_rest_is_read_after_it_and_so_is_the_end() {
        let (mut socket, mut peer) = resting().await;
        peer.write_all(b"the rest").unwrap();
        drop(peer);
        assert!(is_dry(&mut socket).await);
        let mut text = String::new();
        socket.read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "the rest");
    }

    #[tokio::test(start_paused = true)]
    async fn a_rest_that_brings_nothing_is_the_last() {
        let (mut socket, mut peer) = resting().await;
        sleep(2 * REST).await;
        assert!(is_dry(&mut socket).await && matches!(socket.state, State::Watched(_)));
        peer.write_all(&[7]).unwrap();
        assert_eq!(socket.read_u8().await.unwrap(), 7);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_ends_a_rest_at_once_and_its_response_is_watched_for() {
        let (mut socket, mut peer) = resting().await;
        let start = Instant::now();
        socket.write_u8(1).await.unwrap();
        peer.read_exact(&mut [0]).unwrap();
        peer.write_all(&[2]).unwrap();
        assert_eq!(socket.read_u8().await.unwrap(), 2);
        assert!(is_dry(&mut socket).await && matches!(socket.state, State::Watched(_)));
        assert_eq!(start.elapsed(), Duration::ZERO);
    }
}
