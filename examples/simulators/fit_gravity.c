/* Fits distance = gravity * time^2 / 2 to pairs of time and distance on standard input.
 *
 *     fit_gravity SIGMA
 *
 * Prints the parameter's name, its value and its standard error.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **words) {
    double time, distance, squares = 0, products = 0;
    while (scanf("%lf %lf", &time, &distance) == 2) {
        double shape = time * time / 2;
        squares += shape * shape;
        products += shape * distance;
    }
    if (count != 2 || squares == 0) {
        fputs("usage: fit_gravity SIGMA < PAIRS\n", stderr);
        return 2;
    }
    printf("gravity %.17g %.17g\n", products / squares, atof(words[1]) / sqrt(squares));
    return 0;
}
