def one_line(folder):
    return ""
