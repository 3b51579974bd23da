# An image for pipelines, with kops and terraform. The kops release decides what your cluster runs, so choose it:
#   docker build --build-arg KOPS_VERSION=1.37.0 -t kops-safe-upgrade .
ARG TERRAFORM_VERSION=1.15.5
FROM hashicorp/terraform:${TERRAFORM_VERSION} AS terraform

FROM --platform=$BUILDPLATFORM golang:1.27 AS build
ARG TARGETARCH
ARG KOPS_VERSION
ARG KOPS_SITE=https://artifacts.k8s.io/binaries/kops
WORKDIR /src
RUN release="$KOPS_SITE/${KOPS_VERSION:?pass --build-arg KOPS_VERSION=VERSION}/linux/$TARGETARCH/kops" && \
    curl --fail --silent --show-error --location --output kops "$release" --output kops.sha256 "$release.sha256" && \
    echo "$(head -c 64 kops.sha256)  kops" | sha256sum --check && \
    install -D kops bin/kops
COPY . .
RUN GOARCH=$TARGETARCH make build

# The kubelet that `rehearse` runs needs glibc. Hooks need a shell, terraform needs git, and the nightly jobs curl and jq.
# GitHub's runners need the user 1001, and ssh needs that to have a name.
FROM debian:13-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl git jq openssh-client && \
    rm -rf /var/lib/apt/lists/* && useradd --create-home --uid 1000 upgrade && useradd --create-home --uid 1001 runner
COPY --from=terraform /bin/terraform /usr/local/bin/
COPY --from=build /src/bin/ /usr/local/bin/
USER 1000
# There is no entry point, since CI systems start a shell in the image.
CMD ["kops-safe-upgrade", "--help"]
