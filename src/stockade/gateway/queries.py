"""Whether a request's body is GraphQL that only reads. What a server might parse in another way is not. Pure."""

import json
import re
from typing import Any

from graphql import FragmentDefinitionNode, GraphQLError, OperationDefinitionNode, OperationType, parse

from stockade.gateway.actions import Headers

_MOST_BRACKETS = 1500  # json's parser takes the thread's small stack for each level
_JSON = rb"(?i)application/json(; *charset=utf-8)?"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return found


def only_reads(headers: Headers, body: bytes) -> bool:
    formats = [value for name, value in headers if name in (b"content-type", b"content-encoding")]
    if len(formats) != 1 or not re.fullmatch(_JSON, formats[0]) or sum(map(body.count, b"[{")) > _MOST_BRACKETS:
        return False
    try:
        fields = json.loads(body.decode(), object_pairs_hook=_without_repeats)
        if not (isinstance(fields, dict) and fields.keys() <= {"query", "variables", "operationName"}):
            return False
        query = fields.get("query")
        # Parsers differ on where a block string or a comment ends.
        if not isinstance(query, str) or re.search(r'"{3}|\r(?!\n)|[\0-\10\v\f\16-\37\x85\u2028\u2029]', query):
            return False
        definitions = parse(query, no_location=True).definitions
    except (ValueError, RecursionError, GraphQLError):
        return False
    return all(
        isinstance(each, FragmentDefinitionNode)
        or (isinstance(each, OperationDefinitionNode) and each.operation is OperationType.QUERY)
        for each in definitions
    )
