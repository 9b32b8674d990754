"""Decides whether a failed Microsoft Entra ID sign-in was an outage or a refusal, for Key Vault and Cosmos DB."""

import re

# azure-identity raises one type for both, and mostly without a status. A chain of credentials, such as
# DefaultAzureCredential, keeps only the text of each member's error. So the text decides.
_OUTAGE = re.compile(
    r"HTTP Error: (408|429|5\d\d)"
    r"|temporarily_unavailable|server_error|AADSTS(90033|90055)\b"  # a transient fault; a throttled tenant
    r"|Unexpected response from|No response content|Expecting value"  # a gateway's page, or nothing
    r"|Failed to (establish|resolve)|Connection (aborted|broken)|timed out|SSLError|certificate verify failed"
)


def is_sign_in_outage(error: Exception) -> bool:
    """Return True if a credential got no token because the sign-in service failed or could not be reached."""
    from azure.core.exceptions import ClientAuthenticationError, ServiceRequestError, ServiceResponseError

    if not isinstance(error, ClientAuthenticationError):
        return False
    if error.status_code:
        return error.status_code in (408, 429) or error.status_code >= 500
    return isinstance(error.__cause__, ServiceRequestError | ServiceResponseError) or bool(_OUTAGE.search(str(error)))
