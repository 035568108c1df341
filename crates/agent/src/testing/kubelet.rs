//! Calls a plugin as the kubelet does. Messages are bytes with upstream's field numbers, so that a
//! wrong number in this crate's declarations cannot cancel itself out.

use std::path::PathBuf;

use bytes::{Buf, BufMut};
use http::uri::PathAndQuery;
use tonic::{
    Status,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    transport::{Channel, Endpoint},
};

use super::{machine::SimulatedMachine, waiting::until};

/// A string or a message, as the field with that number.
pub fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encode_length_delimiter(content.as_ref().len(), &mut bytes).unwrap();
    bytes.extend(content.as_ref());
    bytes
}

pub struct SimulatedKubelet {
    socket: PathBuf,
    channel: Channel,
}

impl SimulatedKubelet {
    pub async fn connect(machine: &SimulatedMachine, short_name: &str) -> Self {
        let registry = machine.layout.path("/var/lib/kubelet/plugins_registry");
        let socket = registry.join(format!("{short_name}@stockman.sock"));
        until(|| socket.exists()).await;
        let authority = socket.to_str().unwrap().replace('/', "%2F");
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display())).unwrap();
        let endpoint = endpoint.origin(format!("http://{authority}").parse().unwrap());
        Self { socket, channel: endpoint.connect().await.unwrap() }
    }

    pub async fn call(&self, method: &'static str, message: Vec<u8>) -> Result<Vec<u8>, Status> {
        let mut grpc = Grpc::new(self.channel.clone());
        grpc.ready().await.unwrap();
        let method = PathAndQuery::from_static(method);
        Ok(grpc.unary(tonic::Request::new(message), method, RawCodec).await?.into_inner())
    }

    pub async fn assert_registers(&self, plugin_type: &str, driver: &str, version: &str) {
        let info = self.call("/pluginregistration.Registration/GetInfo", Vec::new()).await;
        let endpoint = self.socket.to_str().unwrap();
        let expected =
            [field(1, plugin_type), field(2, driver), field(3, endpoint), field(4, version)];
        assert_eq!(info.unwrap(), expected.concat());
        let notify = "/pluginregistration.Registration/NotifyRegistrationStatus";
        assert!(self.call(notify, vec![1 << 3, 1]).await.unwrap().is_empty());
    }
}

struct RawCodec;

impl Codec for RawCodec {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for RawCodec {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for RawCodec {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining()).into()))
    }
}
