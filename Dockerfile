# An image for pipelines, with kops and terraform. The kops release decides what your cluster runs, so choose it:
#   docker build --build-arg KOPS_VERSION=1.37.0 -t kops-safe-upgrade .
ARG TERRAFORM_VERSION=1.15.5
FROM hashicorp/terraform:${TERRAFORM_VERSION} AS terraform

FROM golang:1.27 AS build
ENV GOBIN=/out CGO_ENABLED=0
ARG KOPS_VERSION
RUN go install "k8s.io/kops/cmd/kops@v${KOPS_VERSION:?pass --build-arg KOPS_VERSION=VERSION}"
WORKDIR /src
COPY . .
RUN make install

# Hooks need a shell, and terraform fetches modules with git.
FROM alpine:3.22
RUN apk add --no-cache ca-certificates git openssh-client && adduser -D -u 1000 upgrade
COPY --from=terraform /bin/terraform /usr/local/bin/
COPY --from=build /out/ /usr/local/bin/
USER 1000
# There is no entry point, since CI systems start a shell in the image.
CMD ["kops-safe-upgrade", "--help"]
