//! Decrypts a file to the bytes that `sops decrypt` prints. A generator stores them, and names its Secret after them.

mod json;
mod read;
mod yaml;

use serde_json::Value;

use super::{Error, cipher::is_ciphertext, tree::Decryption};
use crate::text::MAX_OBJECT_BYTES;

enum Node {
    Map(Vec<Line<(String, Node)>>),
    List(Vec<Line<Node>>),
    Text(String),
    Float(f64),
    /// A null, a boolean, an integer or a time, as it is written.
    Word(String),
}

enum Line<T> {
    /// Without its `#`.
    Comment(String),
    /// With the comment that follows it on its line.
    Item(T, Option<String>),
}

fn items<T>(lines: &[Line<T>]) -> impl Iterator<Item = &T> {
    lines.iter().filter_map(|line| if let Line::Item(item, _) = line { Some(item) } else { None })
}

/// SOPS goes by the extension, and takes a file with any other for one value that it has encrypted as a whole.
pub fn decrypt(name: &str, text: &str, mut decryption: Decryption<'_>) -> Result<Vec<u8>, Error> {
    let extension = name.rsplit_once('.').map(|(_, extension)| extension);
    let is_json = text.trim_start().starts_with('{') && !matches!(extension, Some("yaml" | "yml"));
    let whole = whole_file(text).filter(|_| is_json && extension != Some("json"));
    if let Some(data) = whole {
        let (plain, _) = decryption.bytes(&data, &["data"])?;
        return decryption.verify().map(|()| plain);
    }
    let documents = read::documents(text, &mut decryption)?;
    decryption.verify()?;
    let (write, mut output) = (if is_json { json::write } else { yaml::write }, Output::default());
    write(&documents, &mut output).map(|()| output.0.into_bytes())
}

fn whole_file(text: &str) -> Option<String> {
    let fields: serde_json::Map<String, Value> = serde_json::from_str(text).ok()?;
    let data = fields.get("data")?.as_str().filter(|data| data.is_empty() || is_ciphertext(data))?;
    (fields.len() == 2).then(|| data.to_owned())
}

/// Indentation can make a file much larger than its ciphertext.
#[derive(Default)]
struct Output(String);

impl Output {
    fn push(&mut self, text: &str) -> Result<(), Error> {
        self.0.push_str(text);
        if self.0.len() > MAX_OBJECT_BYTES { Err(Error::FileTooLarge) } else { Ok(()) }
    }
}

/// Writes an exponent, of at least that many digits, unless it would be in the range.
fn float(value: f64, written_out: std::ops::Range<i32>, digits: usize) -> String {
    let scientific = format!("{value:e}");
    match scientific.split_once('e').map(|(mantissa, exponent)| (mantissa, exponent.parse())) {
        Some((mantissa, Ok(exponent))) if !written_out.contains(&exponent) => {
            format!("{mantissa}e{exponent:+0width$}", width = digits + 1)
        }
        _ => value.to_string(),
    }
}
