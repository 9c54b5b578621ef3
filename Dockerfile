FROM rust:1.95-slim-trixie AS build
# What benches/build.py needs for its training run.
RUN apt-get update \
    && apt-get install -y --no-install-recommends nghttp2-client nginx-light openssl python3 \
    && rustup component add llvm-tools
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    python3 benches/build.py \
    && install -D target/guided/corelane /out/bin/corelane \
    && mkdir -p /out/lib/corelane

# The same Debian release as above, for its glibc. It has root certificates and no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /out/bin/corelane /usr/local/bin/corelane
COPY --from=build --chown=65532:65532 /out/lib/corelane /var/lib/corelane
# Makes /var/lib/corelane the default state folder, without overriding a policy's `state_dir`.
ENV XDG_STATE_HOME=/var/lib
# A number, so that Kubernetes can verify `runAsNonRoot`.
USER 65532:65532
EXPOSE 8080 9901
ENTRYPOINT ["/usr/local/bin/corelane"]
CMD ["run", "/etc/corelane/policy.yaml"]
