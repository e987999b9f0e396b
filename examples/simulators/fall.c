/* The distance that a ball has fallen through air, at each time in a file.
 *
 *     fall GRAVITY DRAG TIMES
 */
#include <stdio.h>
#include <stdlib.h>

enum { STEPS = 200 }; /* from one time to the next */

int main(int count, char **words) {
    FILE *times = count == 4 ? fopen(words[3], "r") : NULL;
    if (!times) {
        fputs("usage: fall GRAVITY DRAG TIMES\n", stderr);
        return 2;
    }
    double gravity = atof(words[1]), drag = atof(words[2]);
    double now = 0, speed = 0, distance = 0, next;
    while (fscanf(times, "%lf", &next) == 1) {
        double step = (next - now) / STEPS;
        for (int i = 0; i < STEPS; i++) { /* the midpoint rule */
            double midway = speed + step / 2 * (gravity - drag * speed * speed);
            distance += step * midway;
            speed += step * (gravity - drag * midway * midway);
        }
        now = next;
        printf("%.17g\n", distance);
    }
    return 0;
}
