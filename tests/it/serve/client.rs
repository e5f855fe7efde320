//! A server on loopback, and just enough of a client.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::Folder;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Server {
    pub process: Child,
    address: String,
    /// Sent with every request.
    pub headers: String,
    _log: std::sync::Mutex<Receiver<Value>>,
}

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Server {
    /// Returns once it is ready. Every line of its log must be JSON.
    pub fn start(folder: &Folder, arguments: &str) -> Self {
        let mut command = folder.command(&format!("serve --http 0 --grpc 0 --no-cache --threads 2 {arguments}"));
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let (lines, (sender, log)) = (BufReader::new(process.stderr.take().unwrap()).lines(), mpsc::channel());
        let parse = |line: String| serde_json::from_str::<Value>(&line).unwrap_or_else(|_| panic!("{line}"));
        std::thread::spawn(move || lines.map(Result::unwrap).try_for_each(|line| sender.send(parse(line))));
        let wait_for = |message: &str| log.iter().find(|event| event["message"] == message).expect("it has ended");
        let address = wait_for("listening")["http"].as_str().unwrap().into();
        wait_for("ready");
        Self { process, address, headers: String::new(), _log: log.into() }
    }

    /// Sends a request, and leaves its answer unread.
    pub fn send(&self, route: &str, headers: &str, body: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (length, usual) = (body.len(), &self.headers);
        let head = format!("{route} HTTP/1.1\r\nConnection: close\r\nContent-Length: {length}\r\n{usual}{headers}\r\n");
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        stream
    }

    pub fn ask(&self, route: &str, body: impl ToString) -> Answer {
        Answer::read(self.send(route, "", body.to_string().as_bytes()))
    }

    pub fn infer(&self, model: &str, request: impl ToString) -> Answer {
        self.ask(&format!("POST /v2/models/{model}/infer"), request)
    }

    pub fn begin(&self, model: &str, request: &Value) -> TcpStream {
        self.send(&format!("POST /v2/models/{model}/infer"), "", request.to_string().as_bytes())
    }

    /// The sum of the samples that start with this.
    pub fn metric(&self, name: &str) -> f64 {
        let page = self.ask("GET /metrics", "").text();
        let samples =
            page.lines().filter_map(|line| line.strip_prefix("luffer_")?.strip_prefix(name)?.rsplit_once(' '));
        samples.map(|(_, value)| value.parse::<f64>().unwrap()).sum()
    }

    #[track_caller]
    pub fn wait_for(&self, metric: &str, value: f64) {
        let start = Instant::now();
        while self.metric(metric) != value {
            assert!(start.elapsed() < PATIENCE, "{metric} is {}, and not {value}", self.metric(metric));
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl Answer {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        let body = bytes.split_off(bytes.windows(4).position(|four| four == b"\r\n\r\n").expect("no answer") + 4);
        let head = String::from_utf8(bytes).unwrap();
        Self { status: head[9..12].parse().unwrap(), head, body }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    /// That of the first output.
    #[track_caller]
    pub fn data(&self) -> Value {
        self.json()["outputs"][0]["data"].clone()
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, cause: &str) {
        let body: Value = serde_json::from_slice(&self.body).unwrap();
        assert!(
            self.status == status && body["error"].as_str().is_some_and(|it| it.contains(cause)),
            "{} {body}",
            self.status
        );
    }
}

/// A request for a model of one input.
pub fn request(datatype: &str, shape: &[usize], data: Value) -> Value {
    json!({ "inputs": [{ "name": "arr_0", "datatype": datatype, "shape": shape, "data": data }] })
}

pub fn with(mut request: Value, parameters: Value) -> Value {
    request["parameters"] = parameters;
    request
}
