//! The file of one entry.
//!
//! ```text
//! luffer-cache 1              the format
//! 0000000003                  the hits; the one part that changes, so the file's time is that of its last use
//! 6f1c…                       the BLAKE3 hash of the rest
//! {"id":"…","build":"…",…}    the header
//! ```
//!
//! Every format starts with those four lines. In format 1, four sections follow, each after its length in eight
//! little-endian bytes: the interface, the code, the constants and the details.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::SystemTime;

use luffer_codegen::{Artifact, Code, Options, Symbol, Target};
use luffer_hlo::Computation;
use serde::{Deserialize, Serialize};

use super::folder::is_private;
use crate::sizes::NamedSize;

const MAGIC: &str = "luffer-cache ";
const FORMAT: u32 = 1;
const HIT_DIGITS: usize = 10;
/// The most that the four lines may take.
const MAX_HEAD_BYTES: u64 = 1 << 20;
/// An entry is read whole, so a file that has grown past this is not read.
pub(super) const MAX_BYTES: u64 = 1 << 30;

/// Later releases may add fields, and change none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    pub id: String,
    /// The hash of the computation alone.
    pub computation: String,
    pub build: String,
    pub triple: String,
    pub target: String,
    pub model: String,
    pub cluster: String,
    pub signature: String,
    /// The signature in a line. This and `sizes` are empty in the entries of releases that did not record them.
    pub summary: String,
    /// The sizes that the model leaves open.
    pub sizes: Vec<NamedSize>,
    pub options: String,
    pub compile_ms: f64,
    /// In seconds since 1970.
    pub created: u64,
}

impl Header {
    /// The signature, as briefly as the entry says it.
    pub fn brief(&self) -> &String {
        if self.summary.is_empty() { &self.signature } else { &self.summary }
    }
}

/// What the first lines of an entry and its file's metadata say.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub header: Header,
    pub format: u32,
    pub bytes: u64,
    pub hits: u64,
    /// In seconds since 1970.
    pub last_used: u64,
}

/// What only people read. Like the [`Header`], it may gain fields, and loses none.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// Without the values of large constants.
    pub hlo: String,
    pub workspace_bytes: usize,
    pub buffers: Vec<Buffer>,
    pub steps: Vec<Kernel>,
    pub symbols: Vec<(String, Range<usize>)>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Buffer {
    pub shape: String,
    pub offset: usize,
    /// The steps during which it holds a value.
    pub live: Range<usize>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    pub name: String,
    /// `None` in the entries of releases that did not record it.
    pub backend: Option<String>,
    pub ops: Vec<String>,
    pub tasks: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("unreadable: {0}")]
    Unreadable(#[from] io::Error),
    #[error("damaged: {0}")]
    Damaged(String),
    #[error("foreign: {0}")]
    Foreign(String),
}

impl Fault {
    pub(super) fn damaged(reason: impl ToString) -> Self {
        Self::Damaged(reason.to_string())
    }
}

/// An entry whose checksum holds.
pub struct Entry {
    pub header: Header,
    pub(super) is_private: bool,
    bytes: Vec<u8>,
    sections: [Range<usize>; 4],
}

/// The first four lines.
struct Head {
    format: u32,
    hits: u64,
    checksum: blake3::Hash,
    header: Header,
    /// Where the header's line lies.
    header_line: Range<usize>,
}

pub(super) fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs())
}

/// Opening a pipe would block, and reading a device might never end.
fn open(path: &Path) -> Result<(File, Metadata), Fault> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() { Ok((file, metadata)) } else { Err(Fault::damaged("it is not a regular file")) }
}

impl Head {
    fn read(source: impl BufRead) -> Result<Self, Fault> {
        let mut source = source.take(MAX_HEAD_BYTES);
        let mut lines = [const { Vec::new() }; 4];
        lines.iter_mut().try_for_each(|line| source.read_until(b'\n', line).map(drop))?;
        let end = lines.iter().map(Vec::len).sum();
        let parse = || {
            let text = |line: usize| str::from_utf8(&lines[line]).ok()?.strip_suffix('\n');
            Some(Self {
                format: text(0)?.strip_prefix(MAGIC)?.parse().ok()?,
                hits: text(1)?.parse().ok()?,
                checksum: text(2)?.parse().ok()?,
                header: serde_json::from_str(text(3)?).ok()?,
                header_line: end - lines[3].len()..end,
            })
        };
        parse().ok_or_else(|| Fault::damaged("its header cannot be read"))
    }
}

impl Summary {
    /// Reads the first lines alone, and checks nothing.
    pub(super) fn read(path: &Path) -> Result<Self, Fault> {
        let (file, metadata) = open(path)?;
        Self::parse(BufReader::with_capacity(2048, file), metadata.len(), metadata.modified()?)
    }

    pub(super) fn parse(source: impl BufRead, bytes: u64, last_used: SystemTime) -> Result<Self, Fault> {
        let Head { format, hits, header, .. } = Head::read(source)?;
        Ok(Self { header, format, bytes, hits, last_used: seconds(last_used) })
    }
}

impl Entry {
    pub fn read(path: &Path) -> Result<Self, Fault> {
        let ((mut file, metadata), mut bytes) = (open(path)?, Vec::new());
        if metadata.len() > MAX_BYTES {
            return Err(Fault::damaged("it is larger than any entry"));
        }
        file.read_to_end(&mut bytes)?;
        Self::parse(bytes, is_private(&metadata))
    }

    pub(super) fn parse(bytes: Vec<u8>, is_private: bool) -> Result<Self, Fault> {
        let Head { format, checksum, header, header_line, .. } = Head::read(&bytes[..])?;
        if blake3::hash(&bytes[header_line.start..]) != checksum {
            return Err(Fault::damaged("its checksum is wrong"));
        }
        if format != FORMAT {
            return Err(Fault::Foreign(format!("it has format {format}, and this release reads {FORMAT}")));
        }
        let mut end = header_line.end;
        let mut next = || {
            let (start, length) = (end + 8, u64::from_le_bytes(*bytes[end..].first_chunk()?));
            end = start.checked_add(length.try_into().ok()?).filter(|&end| end <= bytes.len())?;
            Some(start..end)
        };
        let sections = (|| Some([next()?, next()?, next()?, next()?]))();
        let sections = sections.ok_or_else(|| Fault::damaged("a section is cut short"))?;
        Ok(Self { header, is_private, bytes, sections })
    }

    /// The whole file.
    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The interface, the code, the constants and the details.
    pub(super) fn sections(&self) -> [&[u8]; 4] {
        self.sections.clone().map(|range| &self.bytes[range])
    }

    /// The artifact, for the computation and options that the entry's key stands for.
    pub fn artifact(&self, computation: &Computation, options: &Options) -> luffer_hlo::Result<Artifact> {
        super::artifact::decode(self, computation, options)
    }

    pub fn details(&self) -> Result<Details, Fault> {
        serde_json::from_slice(self.sections()[3]).map_err(Fault::damaged)
    }

    pub fn disassemble(&self, details: &Details) -> Result<String, Fault> {
        let Some(target) = Target::named(&self.header.target) else {
            return Ok(format!("; this release does not know the target {:?}\n", self.header.target));
        };
        let code = code(self.sections()[1], &details.symbols)
            .ok_or_else(|| Fault::damaged("its symbols do not fit its code"))?;
        Ok(luffer_codegen::disassemble(&code, target))
    }
}

pub(super) fn symbols(code: &Code) -> Vec<(String, Range<usize>)> {
    code.symbols.iter().map(|symbol| (symbol.name.clone(), symbol.range.clone())).collect()
}

/// `None` unless the symbols follow each other within the bytes.
pub(super) fn code(bytes: &[u8], symbols: &[(String, Range<usize>)]) -> Option<Code> {
    let bounds = symbols.iter().flat_map(|(_, range)| [range.start, range.end]);
    let symbol = |(name, range)| Symbol { name, range };
    let fits = bounds.chain([bytes.len()]).is_sorted();
    fits.then(|| Code { symbols: symbols.iter().cloned().map(symbol).collect(), bytes: bytes.to_vec() })
}

impl Details {
    pub(super) fn of(artifact: &Artifact, computation: &Computation) -> Self {
        let buffers = artifact.buffers.iter();
        let steps = artifact.steps.iter();
        Self {
            hlo: format!("{computation:#}"),
            workspace_bytes: artifact.workspace_bytes,
            buffers: buffers
                .map(|it| Buffer { shape: it.shape.to_string(), offset: it.offset, live: it.live.clone() })
                .collect(),
            steps: steps
                .map(|it| Kernel {
                    name: it.kernel.clone(),
                    backend: Some(it.backend().into()),
                    ops: it.ops.clone(),
                    tasks: it.tasks.usual,
                })
                .collect(),
            symbols: symbols(&artifact.code),
        }
    }
}

pub(super) fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("nothing here has a map with keys that are not strings")
}

/// The whole file, from the sections before the details.
pub(super) fn compose(header: &Header, sections: [&[u8]; 3], details: &Details) -> Vec<u8> {
    let mut checked = json(header);
    checked.push(b'\n');
    for section in sections.into_iter().chain([&json(details)[..]]) {
        checked.extend((section.len() as u64).to_le_bytes());
        checked.extend(section);
    }
    [format!("{MAGIC}{FORMAT}\n{:0HIT_DIGITS$}\n{}\n", 0, blake3::hash(&checked)).into_bytes(), checked].concat()
}

pub(super) fn check_size(bytes: &[u8]) -> io::Result<()> {
    match bytes.len() as u64 {
        0..=MAX_BYTES => Ok(()),
        _ => Err(io::Error::other(format!("an entry may have at most {MAX_BYTES} bytes"))),
    }
}

/// Takes no lock, so two hits at the same instant may count as one.
pub(super) fn record_hit(path: &Path) -> io::Result<()> {
    let (file, offset) =
        (File::options().read(true).write(true).open(path)?, format!("{MAGIC}{FORMAT}\n").len() as u64);
    let mut digits = [0; HIT_DIGITS];
    file.read_exact_at(&mut digits, offset)?;
    let hits: u64 = String::from_utf8_lossy(&digits).parse().map_err(io::Error::other)?;
    let hits = (hits + 1).min(10u64.pow(HIT_DIGITS as u32) - 1);
    file.write_all_at(format!("{hits:0HIT_DIGITS$}").as_bytes(), offset)
}
