//! A cloud gives a server's console as a whole, and the caller wants a part of it.

use stockman_api::agent::{LogChunk, LogRequest};

/// From the request's offset, or else the last lines that it asks for.
pub fn log_chunk(text: &str, request: &LogRequest) -> LogChunk {
    let start = match request.offset {
        Some(offset) => offset as usize,
        None => text.rmatch_indices('\n').nth(request.lines).map_or(0, |(at, _)| at + 1),
    };
    // A tenant's machine writes it, and a person's terminal shows it.
    let plain = anstream::adapter::strip_str(text.get(start..).unwrap_or_default());
    LogChunk { text: plain.to_string().replace('\r', ""), end: text.len() as u64 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::log_request;

    #[test]
    fn a_terminals_controls_are_left_out() {
        let chunk = log_chunk("[\x1b[0;32m OK \x1b[0m]\r\n\x1b]0;title\x07", &log_request(None, 9));
        assert_eq!(chunk.text, "[ OK ]\n");
    }

    #[test]
    fn a_chunk_is_the_last_lines_or_what_follows_an_offset() {
        let cases =
            [(None, 2, "b\nc\n"), (None, 9, "a\nb\nc\n"), (Some(4), 9, "c\n"), (Some(99), 9, "")];
        for (offset, lines, expected) in cases {
            let chunk = log_chunk("a\nb\nc\n", &log_request(offset, lines));
            assert_eq!((chunk.text.as_str(), chunk.end), (expected, 6));
        }
    }
}
