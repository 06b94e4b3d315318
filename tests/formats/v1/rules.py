from redraft import Score


def score(row, output):
    missing = [concept for concept in row["concepts"] if concept not in output]
    return Score(1 - len(missing) / 4, f"Missing: {', '.join(missing)}." if missing else "")
