//! zstd, in one call. Unlike streaming, that needs no window buffer, whose size the frame would
//! dictate, and no copy out of it.

use std::io;

use zstd_safe::zstd_sys::ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall;
use zstd_safe::{CCtx, DCtx, get_error_name};

use super::{Cause, Compression::Zstd, Sink};

#[derive(Default)]
pub(super) struct Context(DCtx<'static>);

impl Context {
    pub(super) fn decompress(&mut self, input: &[u8], sink: &mut Sink<'_>) -> Result<(), Cause> {
        // This reads frames until the input ends. Most producers do not state their size, so the
        // only way to learn that the room is too small is to try.
        loop {
            let room = sink.room();
            let room_len = room.len();
            match self.0.decompress(room, input) {
                Ok(len) => {
                    sink.advance(len);
                    return Ok(());
                }
                Err(code) if zstd_safe::is_error_kind(code, ZSTD_error_dstSize_tooSmall) => {
                    sink.reserve(room_len + 1)?;
                }
                Err(code) => return Err(Zstd.invalid(get_error_name(code))),
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Compressor {
    context: CCtx<'static>,
    frame: Vec<u8>,
}

impl Compressor {
    pub(super) fn compress(
        &mut self,
        input: &[u8],
        level: Option<i32>,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        self.frame.clear();
        self.frame.reserve(zstd_safe::compress_bound(input.len()));
        (self.context.compress(&mut self.frame, input, level.unwrap_or(zstd_safe::CLEVEL_DEFAULT)))
            .map_err(|code| io::Error::other(get_error_name(code)))?;
        out.extend_from_slice(&self.frame);
        Ok(())
    }
}
