//! All that one node reads from another.

#![no_main]

use roundel_fuzz::frames;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input {
        [0, edits @ ..] => frames::check_edited_map(edits),
        [kind @ 1..0x80, body @ ..] => frames::check_lone_body(*kind, body),
        frame => frames::check_frame(frame),
    }
});
