//! An OTLP collector that takes HTTP and gRPC on one port, with or without mutual TLS.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value};
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use parking_lot::Mutex;
use prost::Message;
use rustls::server::WebPkiClientVerifier;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::{Request, Response, Status};

use crate::support::{Setup, eventually, serve};

#[derive(Clone, Default)]
pub(crate) struct Collector {
    pub(super) traces: Arc<Mutex<Vec<ResourceSpans>>>,
    pub(super) metrics: Arc<Mutex<Vec<Metric>>>,
    /// Why it rejects one span of each batch, if it does.
    pub(super) objection: Option<&'static str>,
}

impl Collector {
    fn app(&self) -> Router {
        let (traces, metrics) = (self.clone(), self.clone());
        let traces = async move |body: Bytes| {
            traces
                .take_spans(Message::decode(body).unwrap())
                .encode_to_vec()
        };
        let metrics = async move |body: Bytes| metrics.take_metrics(Message::decode(body).unwrap());
        let grpc = |service| format!("/opentelemetry.proto.collector.{service}/Export");
        Router::new()
            .route("/v1/traces", post(traces))
            .route("/v1/metrics", post(metrics))
            .route_service(
                &grpc("trace.v1.TraceService"),
                TraceServiceServer::new(self.clone()),
            )
            .route_service(
                &grpc("metrics.v1.MetricsService"),
                MetricsServiceServer::new(self.clone()),
            )
    }

    /// Starts serving, and points a gateway with `policy` at it.
    pub(crate) async fn behind(&self, policy: &str, protocol: &str) -> Setup {
        exporting_to(policy, &serve(self.app()).await, protocol)
    }

    /// The same, with a private certificate on each side.
    pub(super) async fn behind_tls(&self, policy: &str, protocol: &str) -> Setup {
        corelane::tls::install_provider();
        let ring = rustls::crypto::CryptoProvider::get_default()
            .unwrap()
            .clone();
        let [server, client] = ["127.0.0.1", "gateway"]
            .map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
        let mut clients = rustls::RootCertStore::empty();
        clients.add(client.cert.der().clone()).unwrap();
        let key = server.signing_key.serialize_der().try_into().unwrap();
        let clients = WebPkiClientVerifier::builder_with_provider(clients.into(), ring.clone());
        let mut tls = rustls::ServerConfig::builder_with_provider(ring)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients.build().unwrap())
            .with_single_cert(vec![server.cert.der().clone()], key)
            .unwrap();
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let listener = TlsListener(listener, Arc::new(tls).into());
        tokio::spawn(axum::serve(listener, self.app()).into_future());
        exporting_to(policy, &url, protocol)
            .file("collector.pem", server.cert.pem())
            .file("own.pem", client.cert.pem())
            .file("own.key", client.signing_key.serialize_pem())
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", "collector.pem")
            .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "own.pem")
            .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", "own.key")
    }

    fn take_spans(&self, request: ExportTraceServiceRequest) -> ExportTraceServiceResponse {
        self.traces.lock().extend(request.resource_spans);
        let partial_success = self.objection.map(|why| ExportTracePartialSuccess {
            rejected_spans: 1,
            error_message: why.into(),
        });
        ExportTraceServiceResponse { partial_success }
    }

    fn take_metrics(&self, request: ExportMetricsServiceRequest) {
        let scopes = request
            .resource_metrics
            .into_iter()
            .flat_map(|r| r.scope_metrics);
        self.metrics
            .lock()
            .extend(scopes.flat_map(|scope| scope.metrics));
    }

    /// The spans so far that have all of `wanted`, written as `a=b c=d`.
    pub(super) fn spans(&self, wanted: &str) -> Vec<Span> {
        let scopes = self
            .traces
            .lock()
            .clone()
            .into_iter()
            .flat_map(|r| r.scope_spans);
        let spans = scopes.flat_map(|scope| scope.spans);
        spans.filter(|span| has(&span.attributes, wanted)).collect()
    }

    /// Waits for a span that has all of `wanted`.
    pub(crate) async fn span(&self, wanted: &str) -> Span {
        let what = format!("a span has {wanted}");
        eventually(&what, async || !self.spans(wanted).is_empty()).await;
        self.spans(wanted).remove(0)
    }
}

pub(super) fn exporting_to(policy: &str, url: &str, protocol: &str) -> Setup {
    Setup::new(policy)
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        .env("OTEL_BSP_SCHEDULE_DELAY", "20")
}

pub(super) fn has(attributes: &[KeyValue], wanted: &str) -> bool {
    let text = |pair: &KeyValue| match pair.value.clone().unwrap().value.unwrap() {
        Value::StringValue(text) => text,
        Value::IntValue(number) => number.to_string(),
        Value::DoubleValue(number) => number.to_string(),
        other => format!("{other:?}"),
    };
    let found: BTreeMap<_, _> = attributes
        .iter()
        .map(|pair| (&*pair.key, text(pair)))
        .collect();
    let mut wanted = wanted
        .split_whitespace()
        .map(|pair| pair.split_once('=').unwrap());
    wanted.all(|(key, value)| found.get(key).is_some_and(|found| found == value))
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        Ok(Response::new(self.take_spans(request.into_inner())))
    }
}

#[tonic::async_trait]
impl MetricsService for Collector {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        self.take_metrics(request.into_inner());
        Ok(Response::new(ExportMetricsServiceResponse::default()))
    }
}

struct TlsListener(TcpListener, TlsAcceptor);

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        let (stream, address) = self.0.accept().await.unwrap();
        (self.1.accept(stream).await.unwrap(), address)
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
