"""The archive of an invented town. Put a real search engine behind `search`."""

PAGES = {
    "minutes-1961": "The ferry stopped in 1961, after the harbour silted up.",
    "survey-1958": "Silt has halved the depth of the harbour since the weir was built.",
    "gazette-1964": "The bridge opened in May 1964, and carries 900 cars a day.",
}


def search(request: dict[str, str]) -> list[dict[str, str]]:
    words = request["query"].lower().split()
    hits = {source: sum(word in text.lower() for word in words) for source, text in PAGES.items()}
    best = sorted(PAGES, key=lambda source: -hits[source])[:2]
    return [{"source": source, "text": PAGES[source]} for source in best if hits[source]]
