"""The files of chat templates, and one that the user gives for a new tokenizer."""

import re

from bpe_spark.errors import BpeSparkError, one_line
from bpe_spark.storage.files import Location, Storage, absolute

TEMPLATE_FILES = TEMPLATE_FILE, OLDER_TEMPLATE_FILE = "chat_template.jinja", "chat_template.json"
MORE_TEMPLATES_FOLDER = "additional_chat_templates"
_TRANSFORMERS_TAGS = r"\{%[-+]?\s*(end)?generation\s*[-+]?%\}"  # Jinja itself lacks these.


def read_chat_template(name: Location, storage: Storage) -> bytes:
    """The content for `TEMPLATE_FILE`. A mistake in it is refused now, and not after training."""
    from jinja2 import Environment, TemplateSyntaxError

    if storage.size(location := absolute(name)) is None:
        raise BpeSparkError("--chat-template must name a file, and there is none of that name.")
    try:
        template = storage.read(location).to_pybytes().decode("utf-8-sig")
        jinja = Environment(extensions=["jinja2.ext.loopcontrols"])
        jinja.parse(re.sub(_TRANSFORMERS_TAGS, "", template))
    except UnicodeDecodeError:
        raise BpeSparkError(f"the chat template {name} is not UTF-8. Save it as that.") from None
    except TemplateSyntaxError as error:
        raise BpeSparkError(
            f"the chat template {name} is not valid Jinja, at line {error.lineno}: "
            f"{one_line(error)}."
        ) from None
    if "messages" not in template or re.match(r'\s*\{\s*"', template):
        raise BpeSparkError(
            f"{name} is not a chat template. Give a file of Jinja alone, which renders `messages`."
        )
    return template.encode()
