"""The credentials file: one private key and its certificate, shared by the whole cluster.

Both ends of a connection present that certificate and trust no other, so possession of the file
is what authenticates a member of the cluster.
"""

import codecs
import os
from pathlib import Path

from ..conf import keys
from ..conf.properties import Properties
from ..errors import HowdahError, format_error

FILE_NAME = "credentials.pem"
# The name in every certificate. Clients verify it instead of the host name.
COMMON_NAME = "cluster.howdah.internal"


def find_credentials_file(properties: Properties) -> Path | None:
    """Return the file named in `properties`, if any, relative to $HADOOP_CONF_DIR."""
    name = properties.get_trimmed(keys.CREDENTIALS)
    return Path(os.environ.get("HADOOP_CONF_DIR", ""), name).absolute() if name else None


def read_credentials(path: Path) -> bytes:
    """Return the PEM data in `path`. gRPC would report an invalid file only as a closed socket."""
    hint = f"Copy {FILE_NAME} from the directory that `howdah init` made for this cluster."
    try:
        pem = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise HowdahError(f"Cannot read the credentials {format_error(error)}. {hint}") from None
    if b"-----END PRIVATE KEY-----" not in pem or b"-----END CERTIFICATE-----" not in pem:
        raise HowdahError(f"{path} does not hold a private key and a certificate. {hint}")
    return pem
