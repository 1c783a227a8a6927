"""An agent's `credentials`: what its upstream is shown."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gateway.config.values import File, HeaderName, Secret, Section, SecureUrl, Text


class NoCredentials(Section):
    type: Literal["none"] = Field(default="none", description="Sends nothing.")


class Bearer(Section):
    type: Literal["bearer"] = Field(description="Sends a fixed bearer token.")
    token: Secret = Field(description="The token.")


class Header(Section):
    type: Literal["header"] = Field(description="Sends a fixed header.")
    name: HeaderName = Field(description="The header's name.")
    value: Secret = Field(description="The header's value.")


class Passthrough(Section):
    type: Literal["passthrough"] = Field(description="Sends the caller's own bearer token.")


class Certificate(Section):
    cert_file: File = Field(description="The certificate, in PEM.")
    key_file: File = Field(description="Its private key, in PEM.")


class OAuthClient(Section):
    token_url: SecureUrl = Field(description="The issuer's token endpoint.")
    client_id: Text = Field(description="The gateway's client id there.")
    client_secret: Secret | None = Field(default=None, description="Its secret.")
    client_auth: Literal["post", "basic"] = Field(
        default="post", description="Send the secret in the form, or as HTTP Basic."
    )
    certificate: Certificate | None = Field(default=None, description="Instead of a secret: signs a client assertion.")
    assertion_file: File | None = Field(
        default=None, description="Instead of a secret: a workload-identity token, read again for each exchange."
    )
    scope: Text | None = Field(default=None, description="The scopes to ask for, with spaces between them.")
    audience: Text | None = Field(default=None, description="The `audience` to ask for.")
    resource: Text | None = Field(default=None, description="The `resource` to ask for (RFC 8707).")

    @model_validator(mode="after")
    def _one_proof(self) -> Self:
        if sum(proof is not None for proof in (self.client_secret, self.certificate, self.assertion_file)) != 1:
            raise ValueError("set exactly one of `client_secret`, `certificate` and `assertion_file`")
        return self


class ClientCredentials(OAuthClient):
    type: Literal["client_credentials"] = Field(description="Sends a token issued to the gateway itself.")


class OnBehalfOf(OAuthClient):
    type: Literal["on_behalf_of"] = Field(description="Trades the caller's token at Entra ID.")
    scope: Text = Field(description="The scopes to ask for, with spaces between them.")


class TokenExchange(OAuthClient):
    type: Literal["token_exchange"] = Field(description="Trades the caller's token by RFC 8693.")


Credentials = Annotated[
    NoCredentials | Bearer | Header | Passthrough | ClientCredentials | OnBehalfOf | TokenExchange,
    Field(discriminator="type"),
]
