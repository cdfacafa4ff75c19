/* The real `number` of the batched kernels. complex_numbers.h says what each function means. */
typedef vec number;
enum { PARTS = 1 };

INLINE number from_parts(vec re, vec im __attribute__((unused))) { return re; }
INLINE vec real_part(number x) { return x; }
INLINE vec imaginary_part(number x __attribute__((unused))) { return ZERO; }
INLINE number conjugate_of(number x) { return x; }
INLINE number either(mask where, number yes, number no) { return choose(where, yes, no); }

INLINE number negative(number x) { return -x; }
INLINE number plus(number x, number y) { return x + y; }
INLINE number minus(number x, number y) { return x - y; }
INLINE number scaled(number x, vec factor) { return x * factor; }
INLINE number over(number x, vec divisor) { return x / divisor; }
INLINE number times(number x, number y) { return x * y; }
INLINE number plus_product(number sum, number x, number y) { return add_product(sum, x, y); }
INLINE number minus_product(number sum, number x, number y) { return subtract_product(sum, x, y); }
INLINE vec plus_inner(vec sum, number x, number y) { return add_product(sum, x, y); }

INLINE vec size_of(number x) { return magnitude(x); }
INLINE vec modulus(number x) { return magnitude(x); }

/* A real divisor stays as it is: its reciprocal could overflow, and would round once more. */
INLINE number as_divisor(number x) { return x; }
INLINE number divided(number x, number divisor) { return x / divisor; }
