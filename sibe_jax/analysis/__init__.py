"""What a reader is given: keywords, scores, shares, coders' sheets and the report."""
