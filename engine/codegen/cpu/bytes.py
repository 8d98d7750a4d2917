def in_words(nest, product, innermost, target):
    return nest
