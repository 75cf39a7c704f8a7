use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

/// What a real client sent on one connection, from `proto-fixtures`.
pub struct Fixture {
    pub name: String,
    pub bytes: Vec<u8>,
    decoded_path: PathBuf,
}

impl Fixture {
    /// Every capture in `folder`.
    pub fn all(folder: impl AsRef<Path>) -> Vec<Self> {
        let entries = fs::read_dir(folder).expect("the folder of fixtures exists");
        let paths = entries.map(|entry| entry.expect("the folder can be listed").path());
        let fixtures: Vec<_> = paths
            .filter(|path| path.extension().is_some_and(|it| it == "bin" || it == "jsonl"))
            .map(|path| Self {
                name: path.file_name().unwrap_or_default().to_string_lossy().into(),
                bytes: fs::read(&path).expect("a fixture can be read"),
                decoded_path: path.with_extension("txt"),
            })
            .collect();
        assert!(!fixtures.is_empty(), "the folder has captures");
        fixtures
    }

    /// Decodes the capture whole, compares the result with the `.txt` file beside it, and then
    /// decodes it again cut in two at every offset. `UPDATE_FIXTURES=1` writes that file first.
    ///
    /// A decoder describes the frame at the start of its input and gives its length, or `None` if
    /// the frame is not all there.
    pub fn check_decoding<D>(&self, new_decoder: impl Fn() -> D)
    where
        D: FnMut(&[u8]) -> Option<(String, usize)>,
    {
        let decode = |cut: usize| {
            let (mut decoder, mut text, mut at) = (new_decoder(), String::new(), 0);
            for end in [cut, self.bytes.len()] {
                while let Some((frame, length)) = decoder(&self.bytes[at..end]) {
                    if !frame.is_empty() {
                        writeln!(text, "{frame}").expect("a string takes any text");
                    }
                    at += length;
                }
            }
            assert_eq!(at, self.bytes.len(), "{} is not used up when cut at {cut}", self.name);
            text
        };
        let whole = decode(0);
        if std::env::var_os("UPDATE_FIXTURES").is_some() {
            fs::write(&self.decoded_path, &whole).expect("the decoded form can be written");
        }
        let expected = fs::read_to_string(&self.decoded_path).expect("the decoded form exists");
        assert_eq!(whole, expected, "{}", self.name);
        for cut in 1..self.bytes.len() {
            assert_eq!(decode(cut), whole, "{} cut at {cut}", self.name);
        }
    }
}
