FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# Naming the target keeps the flag away from procedural macros, which cannot be static.
RUN target=$(rustc --print host-tuple) \
    && RUSTFLAGS="-C target-feature=+crt-static" cargo build --release --locked --bin whenready --target "$target" \
    && cp "target/$target/release/whenready" /whenready

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /whenready /whenready
USER 65532:65532
ENTRYPOINT ["/whenready"]
CMD ["run"]
